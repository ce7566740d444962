import click

from featcache.cache.api import Transfer, export
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted


@subcommand(export, example="featcache export cache --out h5_files", failed=lambda result: bool(result.failures))
def command(result: Transfer) -> None:
    click.echo(f"Exported {counted(result.written, 'slide')} of {result.features}; {len(result.failures):,} failed.")
