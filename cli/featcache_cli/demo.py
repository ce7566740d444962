import click

from featcache.commands.demo import DemoResult, demo
from featcache_cli.build import subcommand


@subcommand(demo, example="featcache demo --out featcache-demo")
def command(result: DemoResult) -> None:
    click.echo(f"These slides and patients are synthetic.\n\n{result.comparison}")
