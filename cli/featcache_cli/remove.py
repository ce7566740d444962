import click

from featcache.cache.api import Removal, remove
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted


@subcommand(remove, example="featcache remove cache --features resnet18 --slide TCGA-CS-4938-01Z-00-DX1")
def command(result: Removal) -> None:
    what = (
        counted(result.slides, "slide") if result.slides or result.sets else counted(result.leftovers, "leftover file")
    )
    click.echo(f"Removed {''.join(f'the set {name} with ' for name in result.sets)}{what}.")
