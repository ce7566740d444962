"""The fit-selector command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.commands.mil_options import LeaveOutOptions
from featcache.commands.options import CacheOptions
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, counted, examples
from featcache_stats.common.options import Location, command, option
from featcache_stats.common.results import Result, frame_of

if TYPE_CHECKING:
    import pandas as pd

    from featcache.selector import fit, model
else:
    fit = deferred("featcache.selector.fit")
    model = deferred("featcache.selector.model")


@dataclass(frozen=True, kw_only=True)
class SelectorOptions(LeaveOutOptions, CacheOptions):
    regions: Sequence[Location] = option(
        "CVAT's XML export, a GeoJSON file from QuPath named after its slide, or a folder of them. Repeatable.",
        metavar="PATH",
        path=True,
    )
    out: Location = option("The selector's folder, for extract --selector.", metavar="DIR", path=True)
    include: Sequence[str] = option(
        "A label that marks a region as included.  [default: those that start with 'include']", (), metavar="LABEL"
    )
    exclude: Sequence[str] = option(
        "A label that marks a region as excluded.  [default: those that start with 'exclude' or 'ignore']",
        (),
        metavar="LABEL",
    )
    overwrite: bool = option("Replace the selector that the folder holds.", False)

    def __post_init__(self) -> None:
        if not self.regions:
            raise UsageError("--regions is required")


@dataclass(frozen=True, kw_only=True)
class SelectorResult(Result):
    """The measures are of the marked patches, each scored while its patient was held out."""

    folder: Path
    slides: "tuple[fit.MarkedSlide, ...]"
    unused: dict[str, list[str]]  # marked images that gave no patch, by the reason
    folds: int
    accuracy: float
    balanced_accuracy: float
    auc: float

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each marked slide."""
        return frame_of(fit.MarkedSlide, self.slides)

    def __str__(self) -> str:
        included = sum(slide.included for slide in self.slides)
        excluded = sum(slide.excluded for slide in self.slides)
        worst = min(self.slides, key=lambda slide: slide.accuracy)
        lines = [
            f"{counted(len(self.slides), 'slide')}: {included:,} included and {excluded:,} excluded patches",
            *(f"  not used, {reason}: {examples(names)}" for reason, names in self.unused.items()),
            f"On slides held out ({self.folds} folds): accuracy {self.accuracy:.3f}, "
            f"balanced accuracy {self.balanced_accuracy:.3f}, AUC {self.auc:.3f}",
            f"Least accurate slide: {worst.slide_id} ({worst.accuracy:.3f})",
            f"Selector: {self.folder}",
        ]
        return "\n".join(lines)


@command(SelectorOptions)
def fit_selector(options: SelectorOptions) -> SelectorResult:
    """Train the patch pre-selector from regions marked as included or excluded on a few slides.

    Extract those slides first: the selector is a logistic model on their cached features. Its accuracy is reported on
    slides held out, and `extract --selector` then scores the patches of every slide.

    Returns
    -------
    SelectorResult
        The selector's `folder`, its `accuracy`, `balanced_accuracy` and `auc`, and each marked slide's accuracy.

    Examples
    --------
    >>> import featcache, json
    >>> from pathlib import Path
    >>> from featcache.synthetic.cohort import write_slides
    >>> write_slides(Path("slides"), {"first": 0, "second": 1}, size=(900, 480))
    >>> _ = featcache.extract("slides", cache="cache", encoder="colors", patch_size=64)
    >>> def region(label, left, right):
    ...     ring = [[left, 0], [right, 0], [right, 480], [left, 480], [left, 0]]
    ...     geometry = {"type": "Polygon", "coordinates": [ring]}
    ...     return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": label}}}
    >>> marks = {"type": "FeatureCollection", "features": [region("include", 0, 450), region("exclude", 450, 900)]}
    >>> for name in ("first", "second"):
    ...     _ = Path(f"{name}.geojson").write_text(json.dumps(marks))
    >>> featcache.fit_selector("cache", regions=["first.geojson", "second.geojson"], out="selector").folds
    2
    """
    folder = Path(options.out)
    feature_set = Cache(options.cache).open_set(options.features)
    model.SELECTOR.check(folder / model.FILE)
    if (folder / model.FILE).exists() and not options.overwrite:
        raise DataError(f"{folder} holds a selector already; choose another --out, or replace it with --overwrite")
    trained = fit.train_selector(
        feature_set, options.regions, include=options.include, exclude=options.exclude, leave_out=options.leave_out
    )
    trained.selector.save(folder)
    return SelectorResult(
        folder=folder,
        slides=trained.slides,
        unused=trained.unused,
        folds=trained.folds,
        accuracy=trained.accuracy,
        balanced_accuracy=trained.balanced_accuracy,
        auc=trained.auc,
    )
