import click

from featcache.commands.encoders import EncodersResult, list_encoders
from featcache_cli.build import subcommand


def _table(result: EncodersResult) -> str:
    rows = [("name", "features", "px", "µm/px", "access", "licence", "on disk", "source")]
    for each in result.encoders:
        scale = (str(each.width), str(each.patch_size), str(each.mpp))
        present = "yes" if each.name in result.on_disk else ""
        rows.append((each.name, *scale, each.access, each.licence, present, each.source))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@subcommand(list_encoders, example="featcache encoders\nfeatcache encoders --download resnet18 --out models")
def command(result: EncodersResult) -> None:
    click.echo("\n".join(f"{name}: {folder}" for name, folder in result.downloaded.items()) or _table(result))
