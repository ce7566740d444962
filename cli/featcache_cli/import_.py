import click

from featcache.cache.api import Transfer, import_features
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted


@subcommand(
    import_features,
    example="featcache import trident/features_uni_v1 --cache cache --name uni",
    failed=lambda result: bool(result.failures),
)
def command(result: Transfer) -> None:
    click.echo(
        f"Imported {counted(result.written, 'slide')} into {result.features}; "
        f"{result.unchanged:,} unchanged, {len(result.failures):,} failed."
    )
