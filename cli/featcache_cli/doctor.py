import click

from featcache.commands.doctor import Checkup, doctor
from featcache_cli.build import subcommand


@subcommand(
    doctor, example="featcache doctor", failed=lambda result: any(each.status == "broken" for each in result.checks)
)
def command(result: Checkup) -> None:
    for check in result.checks:
        click.echo(f"{check.subject:<20}{check.status:<8}{check.detail}")
    click.echo("\n" + ", ".join(f"{name} {version}" for name, version in result.versions.items()))
