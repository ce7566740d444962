"""The commands that train models on a cache and apply them: fit-mil, predict and heatmap."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from featcache.cache.options import CacheOptions
from featcache.mil.finetune.api import FinetuneOptions
from featcache.mil.options import MachineOptions, ScheduleOptions, SelectionOptions, SlideOptions, SplitOptions
from featcache.mil.presets import schedules_of
from featcache_stats.api import OutcomeOptions, TableOptions
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, argument, command, option, read_share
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
    from featcache.mil.scores import read_predictions

    return read_predictions(path)


@command(FitOptions)
def fit_mil(options: FitOptions) -> FitResult:
    """Train and cross-validate a model on cached features.

    Every patient's score comes from models that never saw them. An interrupted run resumes when the same command is
    given again. With several labels, each gets a run of its own in a folder under RUN.
    """
    from featcache.mil.fit import fit

    return fit(options)


@dataclass(frozen=True)
class _RunArgument(Options):
    run: Location = argument("A folder written by fit-mil.", path=True)


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(MachineOptions, CacheOptions, _RunArgument):
    shared_ids: Literal["auto", "same", "different"] = option(
        "Whether a patient with new slides but a training patient's id is that patient. auto says same, unless the "
        "id is a bare number and the cache has none of the training slides.",
        "auto",
    )
    encoder: Any = option(
        "For a fine-tuned run whose encoder came from a folder (or, from Python, a module): that encoder.",
        None,
        metavar="FOLDER",
        path=True,
    )


@dataclass(frozen=True, kw_only=True)
class PredictOptions(SlideOptions, ApplyOptions):
    out: Location = option("The table to write.", metavar="FILE.csv", path=True)

    def __post_init__(self) -> None:
        if not self.table and (self.where or self.id):
            raise UsageError("--where and --id need a --table")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    file: Path
    predicts: str
    external: int  # patients whom no model saw
    cross_validated: int  # patients of the run, scored only by the models that did not see them
    excluded_patients: dict[str, list[str]]  # by the reason
    excluded_slides: dict[str, list[str]]
    removed_patches: dict[str, int]  # by the rule

    @property
    def predictions(self) -> "DataFrame":
        """The scores and their spread, indexed by patient."""
        return _scores(self.file)


@command(PredictOptions)
def predict(options: PredictOptions) -> Prediction:
    """Score the patients of a cache with a run's models.

    Each gets the mean score and its spread across the models. A patient who took part in the run, known by a slide's
    contents or by id, is scored only by the models that did not see them.
    """
    from featcache.mil.predict import predict_patients

    return predict_patients(options)


@dataclass(frozen=True)
class HeatmapOptions(ApplyOptions):
    slide_ids: Sequence[str] = argument(
        "The slides to draw; a patient's id stands for all of theirs.", metavar="SLIDE_ID..."
    )
    _: KW_ONLY
    out: Location = option("The folder to write.", metavar="DIR", path=True)
    gallery: int = option("Patches at each end of the gallery, where pixels are cached.", 8, metavar="N", ge=0, le=64)


@dataclass(frozen=True, kw_only=True)
class SlideHeatmap:
    slide_id: str
    origin: str  # "external" or "cross-validated"
    image: Path
    table: Path
    geojson: Path | None  # None if the patches' positions are not in pixels
    gallery: Path | None


@dataclass(frozen=True)
class Heatmaps:
    slides: tuple[SlideHeatmap, ...]


@command(HeatmapOptions)
def heatmap(options: HeatmapOptions) -> Heatmaps:
    """Draw each patch's score and attention over the cached thumbnail.

    Also writes them as a table and as GeoJSON for QuPath, and where pixels are cached a gallery of the highest and
    lowest patches. No slide is opened.
    """
    from featcache.mil.heatmap import draw_heatmaps

    return draw_heatmaps(options)
