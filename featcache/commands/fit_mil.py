"""The fit-mil command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from featcache.cache.options import CacheOptions
from featcache.commands.mil_options import MachineOptions, ScheduleOptions, SelectionOptions, SlideOptions, SplitOptions
from featcache.mil.finetune.api import FinetuneOptions
from featcache.mil.training.presets import schedules_of
from featcache_stats.api import OutcomeOptions, TableOptions
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, command, option, read_share
from featcache_stats.common.run_files import PREDICTIONS

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class _FitBasics(Options):
    out: Location = option("The run's folder.", metavar="RUN", path=True)
    head: Literal["mean", "max", "abmil", "transmil", "linear"] | None = option(
        "How a bag's patches are pooled.  [default: mean]", None
    )
    preset: Literal["jiang", "chiu"] | None = option("A paper's recipe; other options override it.", None)
    search: Sequence[str] = option(
        "Values that each split tries on its own validation patients, as in learning_rate=1e-4,1e-3.",
        (),
        metavar="NAME=A,B",
    )
    split: str | None = option("Train only the Ith of N shares of the splits, as one of N jobs.", None, metavar="I/N")
    overwrite: bool = option("Replace the folder's run, unless it is this one and unfinished.", False)


@dataclass(frozen=True, kw_only=True)
class FitOptions(
    MachineOptions, FinetuneOptions, ScheduleOptions, SelectionOptions, SlideOptions, SplitOptions, _FitBasics,
    OutcomeOptions, TableOptions, CacheOptions,
):  # fmt: skip
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.table:
            raise UsageError("--table is required")
        if not self.has_outcome:
            raise UsageError("give an outcome: --time with --event, or --label, or --target")
        if self.split_file is not None and (self.repeats or self.folds or self.split_by_site or self.site):
            raise UsageError("--split-file decides the splits, so leave out --repeats, --folds and the site options")
        self.check_finetuning(has_label=bool(self.label))
        read_share("split", self.split)
        schedules_of(self)


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """One outcome's run. `metrics` is empty while other jobs have yet to finish their splits."""

    folder: Path
    predicts: str
    head: str
    patients: int
    slides: int
    patches: int
    splits: int
    finished_splits: int
    metrics: dict[str, float | None]  # of the pooled out-of-sample scores; the outcome's own metric is the first
    excluded_patients: dict[str, list[str]]  # by the reason
    excluded_slides: dict[str, list[str]]
    removed_patches: dict[str, int]  # by the rule

    @property
    def predictions(self) -> "DataFrame":
        """The pooled out-of-sample scores, indexed by patient."""
        return _scores(self.folder / PREDICTIONS)


@dataclass(frozen=True)
class FitResult:
    """One run, or one for each label. The properties are those of the only run."""

    runs: tuple[RunSummary, ...]

    @property
    def _only(self) -> RunSummary:
        if len(self.runs) > 1:
            raise UsageError("this fit has a run for each label; choose one of its .runs")
        return self.runs[0]

    @property
    def folder(self) -> Path:
        return self._only.folder

    @property
    def metrics(self) -> dict[str, float | None]:
        return self._only.metrics

    @property
    def predictions(self) -> "DataFrame":
        return self._only.predictions


def _scores(path: Path) -> "DataFrame":
    from featcache.mil.runs.scores import read_predictions

    return read_predictions(path)


@command(FitOptions)
def fit_mil(options: FitOptions) -> FitResult:
    """Train and cross-validate a model on cached features.

    Every patient's score comes from models that never saw them. An interrupted run resumes when the same command is
    given again. With several labels, each gets a run of its own in a folder under RUN.
    """
    from featcache.mil.runs.fit import fit

    return fit(options)


def why_out_of_date(options: FitOptions) -> list[str]:
    """Say why this call would train anything; nothing if its run is finished and current. Nothing is written."""
    from featcache.mil.runs.folder import RunFolder
    from featcache.mil.runs.plan import plan_fit

    if not RunFolder(Path(options.out)).started:
        return ["it has not been made"]
    (fit,) = plan_fit(options).fits
    return fit.folder.changes(fit.settings) or ([] if fit.folder.whole else ["it is unfinished"])
