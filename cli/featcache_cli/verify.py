import click

from featcache.cache.api import Verification, verify
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted


@subcommand(verify, example="featcache verify cache", failed=lambda result: bool(result.damaged))
def command(result: Verification) -> None:
    for each in result.damaged:
        click.echo(f"{each.features}/{each.slide_id}: {each.cause}")
    verdict = (
        f"{len(result.damaged):,} damaged, which the next extract or import redoes" if result.damaged else "all whole"
    )
    click.echo(f"Checked {counted(result.checked, 'slide')}: {verdict}.")
