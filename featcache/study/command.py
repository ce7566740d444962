"""The command that runs a study file. It lies here, above the other commands, because its steps call them."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.study.result import StudyResult
from featcache_stats.common.deferred import deferred
from featcache_stats.common.options import Location, Options, argument, command, option

if TYPE_CHECKING:
    from featcache.study import runner
else:
    runner = deferred("featcache.study.runner")


@dataclass(frozen=True)
class StudyOptions(Options):
    study: Location = argument(
        "The study file. Paths in it are relative to its folder.", metavar="STUDY.toml", path=True
    )
    _: KW_ONLY
    dry_run: bool = option("Say what would run and why, and change nothing.", False)
    scheduler: Any = option(
        "Extract and fit on the workers of this Dask scheduler (from Python, also a Client).", None, metavar="ADDRESS"
    )


@command(StudyOptions)
def run(options: StudyOptions) -> StudyResult:
    """Run what is out of date in a study file, and rank its runs.

    The file names the slides, feature sets, outcomes, a grid of fits, comparisons and external cohorts. All of it is
    checked before any work starts.

    Returns
    -------
    StudyResult
        Each step with its status and the reason for it, and the path of the study's page.

    Examples
    --------
    >>> from pathlib import Path
    >>> import featcache
    >>> from featcache.synthetic.cohort import planted_cohort, write_slides
    >>> table, hidden = planted_cohort(24)
    >>> table.to_csv("clinical.csv", index=False)
    >>> _ = write_slides(Path("slides"), dict(list(hidden.items())[:2]), size=(700, 700))
    >>> study = "slides = 'slides'\\n[features.colors]\\n[cohort]\\ntable = 'clinical.csv'\\n"
    >>> _ = Path("study.toml").write_text(study + "[outcomes.mutation]\\nlabel = 'mutation'\\n")
    >>> [step.kind for step in featcache.run("study.toml", dry_run=True).steps]
    ['extract', 'fit-mil', 'compare-clinical', 'rank']
    """
    return runner.run_study(Path(options.study), dry_run=options.dry_run, scheduler=options.scheduler)
