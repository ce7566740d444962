import click

from featcache.commands.predict import Prediction, predict
from featcache_cli.build import subcommand
from featcache_cli.exclusions import exclusion_lines
from featcache_stats.common.errors import counted


@subcommand(predict, example="featcache predict run cache --table clinical.csv --where grade=3 --out grade3.csv")
def command(result: Prediction) -> None:
    lines = [f"{result.predicts}: scored {counted(result.external, 'new patient')}"]
    if result.cross_validated:
        lines[0] += f", and {counted(result.cross_validated, 'patient')} of the run by the models that did not see them"
    click.echo("\n".join([*lines, *exclusion_lines(result), f"  Scores: {result.file}"]))
