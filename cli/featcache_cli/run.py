import click

from featcache.commands.run import StudyResult, run
from featcache_cli.build import subcommand


@subcommand(
    run, example="featcache run study.toml --dry-run\nfeatcache run study.toml", failed=lambda result: result.failed
)
def command(result: StudyResult) -> None:
    for step in result.steps:
        click.echo(f"{step.status:<10}  {step.kind} {step.name}{': ' if step.reason else ''}{step.reason}")
    if result.page:
        click.echo(f"\nRanking: {result.page}")
