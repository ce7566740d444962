"""The command that runs a study file."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from featcache_stats.common.options import Location, Options, argument, command, option

Status = Literal["up to date", "done", "would run", "failed", "skipped"]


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


@dataclass(frozen=True)
class StepReport:
    kind: str  # the command
    name: str
    status: Status
    reason: str  # why it was out of date, failed or was skipped


@dataclass(frozen=True)
class StudyResult:
    steps: tuple[StepReport, ...]
    page: Path | None  # the ranking, if it is up to date

    @property
    def failed(self) -> bool:
        return any(step.status == "failed" for step in self.steps)


@command(StudyOptions)
def run(options: StudyOptions) -> StudyResult:
    """Run what is out of date in a study file, and rank its runs.

    The file names the slides, feature sets, outcomes, a grid of fits, comparisons and external cohorts. All of it is
    checked before any work starts.
    """
    from featcache.study.runner import run_study

    return run_study(options)
