import click
from tqdm import tqdm

from featcache.cache.api import CacheInfo, SetInfo, info
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted


def _size(size: int) -> str:
    return tqdm.format_sizeof(size, "B")


def _lines(found: SetInfo, *, list_slides: bool) -> list[str]:
    embedding = found.recipe["embedding"]
    scale = f", {embedding['patch_size']} px at {embedding['mpp']} µm/px" if embedding.get("mpp") else ""
    lines = [
        f"{found.name}: {counted(len(found.slides), 'slide')}, {found.patches:,} patches, "
        f"{found.dimension:,} features each{scale}, {_size(found.size)}"
    ]
    if list_slides:
        lines += [f"  {slide.slide_id}: {slide.patches:,} patches, {_size(slide.size)}" for slide in found.slides]
    lines += [f"  failed: {slide_id}: {cause}" for slide_id, cause in found.failures.items()]
    if found.missing is not None:
        lines += [f"  missing: {slide_id}" for slide_id in found.missing] or ["  no slide is missing"]
    return lines


@subcommand(info, example="featcache info cache --manifest slides.csv --page slides.html")
def command(result: CacheInfo) -> None:
    lines = [line for found in result.sets for line in _lines(found, list_slides=result.list_slides)]
    click.echo("\n".join(lines) or "The cache holds no sets.")
    if result.page:
        click.echo(f"Thumbnails: {result.page}")
