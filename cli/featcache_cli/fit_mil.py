import click

from featcache.commands.fit_mil import FitResult, RunSummary, fit_mil
from featcache_cli.build import subcommand
from featcache_cli.exclusions import exclusion_lines
from featcache_stats.common.errors import counted


def _lines(run: RunSummary) -> list[str]:
    sizes = ", ".join([counted(run.patients, "patient"), counted(run.slides, "slide"), counted(run.patches, "patch")])
    lines = [f"{run.predicts}, by {run.head}: {sizes}", *exclusion_lines(run)]
    if not run.metrics:
        return [*lines, f"  {run.finished_splits} of {run.splits} splits are in {run.folder}; the last job pools them"]
    metrics = ", ".join(
        f"{name} {'undefined' if each is None else f'{each:.3f}'}" for name, each in run.metrics.items()
    )
    return [*lines, f"  Out of sample, pooled over {counted(run.splits, 'split')}: {metrics}", f"  Run: {run.folder}"]


@subcommand(
    fit_mil,
    example="featcache fit-mil cache --table clinical.csv --time days --event status --out run\n"
    "featcache fit-mil cache --table clinical.csv --label idh --head abmil --out run-idh",
)
def command(result: FitResult) -> None:
    click.echo("\n".join(line for run in result.runs for line in _lines(run)))
