"""The fit-selector command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from featcache.cache.options import CacheOptions
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, command, option


@dataclass(frozen=True, kw_only=True)
class SelectorOptions(CacheOptions):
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


@dataclass(frozen=True)
class MarkedSlide:
    slide_id: str
    included: int  # patches
    excluded: int
    accuracy: float  # of a model that saw none of this patient's slides


@dataclass(frozen=True, kw_only=True)
class SelectorResult:
    """The measures are of the marked patches, each scored while its patient was held out."""

    folder: Path
    slides: tuple[MarkedSlide, ...]
    unused: dict[str, list[str]]  # marked images that gave no patch, by the reason
    folds: int
    accuracy: float
    balanced_accuracy: float
    auc: float


@command(SelectorOptions)
def fit_selector(options: SelectorOptions) -> SelectorResult:
    """Train the patch pre-selector from regions marked as included or excluded on a few slides.

    Extract those slides first: the selector is a logistic model on their cached features. Its accuracy is reported on
    slides held out, and `extract --selector` then scores the patches of every slide.
    """
    from featcache.selector.fit import fit

    return fit(options)
