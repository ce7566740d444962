"""The extract command: from slides to a cache."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from featcache.encoders.spec import Stain, check_device
from featcache.patches.sampling import Sampling, TissueMethod
from featcache.slides.scale import PLAUSIBLE_MPP
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, argument, command, flag_name, option, read_share

_NEED_SLIDES = (
    "mpp", "patch_size", "icc", "slide_mpp", "tissue", "min_tissue", "max_pen", "regions", "selector", "dry_run",
    "scheduler",
)  # fmt: skip


@dataclass(frozen=True)
class ExtractOptions(Options):
    slides: Sequence[Location] = argument(
        "Slide files, folders (searched recursively), or manifest tables with a column path and, if you like, "
        "slide_id, patient_id and mpp.",
        (),
        metavar="SLIDES...",
        path=True,
    )
    _: KW_ONLY
    cache: Location = option("The cache to fill: a folder or an s3:// URL.", metavar="CACHE", path=True)
    encoder: Sequence[Any] = option(
        "A name from `featcache encoders`, any timm name, or a model folder; resnet18 if none is given. Several at one "
        "scale share one read and write a set each.",
        (),
        metavar="NAME",
        path=True,
    )
    mpp: float | None = option("The patches' µm/px; by default the encoder's own.", None, metavar="MPP", gt=0, le=1000)
    patch_size: int | None = option(
        "A patch's side in pixels; by default the encoder's own.", None, metavar="PX", ge=8, le=4096
    )
    name: Sequence[str] = option(
        "The feature set's name, or one for each --encoder; by default the encoder's, with a suffix if another recipe "
        "has that.",
        (),
        metavar="SET",
    )
    like: Location | None = option("Copy the recipe that this run was trained on.", None, metavar="RUN", path=True)
    slide_mpp: float | None = option(
        "The µm/px of slides that do not state theirs.", None, metavar="MPP", ge=PLAUSIBLE_MPP[0], le=PLAUSIBLE_MPP[1]
    )
    tissue: TissueMethod | None = option(
        "What counts as tissue: stain (the default) is anything stained that is not pen, smear is Chiu et al.'s "
        "colour range, and all is everything.",
        None,
    )
    min_tissue: float | None = option(
        f"The least share of a patch that must be tissue; {Sampling.min_tissue} by default.", None, ge=0, le=1
    )
    max_pen: float | None = option(
        f"The greatest share of a patch that may be pen; {Sampling.max_pen} by default. At 1, whatever has the colour "
        "of pen counts as tissue too.",
        None,
        ge=0,
        le=1,
    )
    regions: Location | None = option(
        "Keep to your own regions: a folder with a QuPath GeoJSON file or a mask image for each slide, named by its "
        "id, or one such file for one slide.",
        None,
        metavar="PATH",
        path=True,
    )
    stain: Stain = option("Normalise each patch's stain before it is embedded.", "none")
    icc: bool = option("Convert colours to sRGB by the slide's ICC profile, where it has one.", False)
    views: int = option("Also cache this many flipped and colour-jittered views.", 0, metavar="N", ge=0, le=64)
    keep_pixels: str | None = option(
        "Also cache the pixels of N patches of each slide, or of all: the selector's best, or else a random sample.",
        None,
        metavar="N|all",
    )
    selector: Location | None = option(
        "Store the score of this model from fit-selector as one more quality measure.", None, metavar="DIR", path=True
    )
    from_pixels: str | None = option("Embed the pixels that this set keeps, in place of slides.", None, metavar="SET")
    reader: Literal["auto", "tiff", "cucim", "openslide"] = option(
        "What decodes the slides; auto takes the fastest that is right for each file.", "auto"
    )
    device: str = option("Where the encoder runs: auto, cpu, mps, cuda (every GPU) or cuda:N.", "auto")
    workers: int | None = option(
        "Decoders, and model threads on a CPU; by default the CPUs that this job may use.",
        None,
        metavar="N",
        ge=1,
        le=256,
    )
    batch_size: int | None = option(
        "Patches handed to the encoder at once; by default what suits it.", None, metavar="N", ge=1, le=4096
    )
    shard: str | None = option(
        "Do only part I of N, for a job array. I may run from 1 to N or from 0 to N-1.", None, metavar="I/N"
    )
    scheduler: Any = option("The address of a Dask scheduler; from Python also a Client.", None, metavar="ADDRESS")
    max_failures: int = option("Exit with status 0 if at most this many slides fail.", 0, metavar="N", ge=0)
    dry_run: bool = option("Embed nothing: write a page of the patches, and estimate time and disk.", False)
    page: Location = option("Where --dry-run writes its page.", "dry-run.html", metavar="FILE", path=True)

    def __post_init__(self) -> None:
        if bool(self.slides) == bool(self.from_pixels):
            raise UsageError("give either SLIDES (files, folders or a manifest) or --from-pixels SET")
        if self.keep_pixels is not None and not re.fullmatch(r"all|[0-9]{1,9}", self.keep_pixels):
            raise UsageError(f"--keep-pixels: give a whole number or all, not {self.keep_pixels!r}")
        check_device(self.device)
        read_share("shard", self.shard, first=0)
        if len(self.name) > 1 and not len(self.name) == len(set(self.name)) == len(self.encoder):
            raise UsageError("give --name once, or another one for each --encoder")
        if self.like and len(self.encoder) > 1:
            raise UsageError("--like takes at most one --encoder, which says where the run's weights are")
        for name in _NEED_SLIDES if self.from_pixels else ():
            if getattr(self, name):
                raise UsageError(f"{flag_name(name)} cannot be used with --from-pixels, whose patches are already cut")


@dataclass(frozen=True)
class Estimate:
    size: int  # bytes
    seconds: float
    page: Path


@dataclass(frozen=True)
class Extraction:
    sets: tuple[str, ...]
    extracted: tuple[str, ...]  # the ids of the slides that were, or in a dry run would be
    cached: int  # slides that were finished already
    failures: dict[str, str]  # the cause for each slide that failed
    ok: bool  # whether no more slides failed than `max_failures`
    patches: int = 0
    unreadable: dict[str, int] = field(default_factory=dict)  # patches left out over corrupt tiles, for each slide
    duplicates: tuple[tuple[str, ...], ...] = ()  # ids that are one file
    seconds: float = 0.0
    busy: dict[str, float] = field(default_factory=dict)  # seconds of storage, decoding and model, for each worker
    waited_on: str | None = None  # the busiest of those
    estimate: Estimate | None = None


@command(ExtractOptions)
def extract(options: ExtractOptions) -> Extraction:
    """Find each slide's tissue, cut it into patches, embed those and cache the features.

    A rerun skips the slides that are finished. A slide that fails is named with its cause, and the others go on.
    """
    from featcache.extraction.run import run_extraction

    return run_extraction(options)
