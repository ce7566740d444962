"""The extract command: from slides to a cache."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from featcache.cache.store import Cache
from featcache.encoders.spec import Precision, Stain, check_device
from featcache.extraction.summary import Extraction, summarise
from featcache.patches.sampling import Sampling, TissueMethod
from featcache.slides.scale import PLAUSIBLE_MPP
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, argument, command, flag_name, option, read_share
from featcache_stats.common.run_files import SETTINGS
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    from featcache.extraction import dry_run, notices, plan, planning, run, slide_list, triage
    from featcache.mil.runs import folder as run_folder
    from featcache.mil.runs import model_folder
    from featcache.selector import model as selector_model
    from featcache.slides import sources
else:
    dry_run = deferred("featcache.extraction.dry_run")
    notices = deferred("featcache.extraction.notices")
    plan = deferred("featcache.extraction.plan")
    planning = deferred("featcache.extraction.planning")
    run = deferred("featcache.extraction.run")
    slide_list = deferred("featcache.extraction.slide_list")
    triage = deferred("featcache.extraction.triage")
    model_folder = deferred("featcache.mil.runs.model_folder")
    selector_model = deferred("featcache.selector.model")
    sources = deferred("featcache.slides.sources")

log = logging.getLogger(__name__)

_NEED_SLIDES = (
    "mpp", "patch_size", "icc", "slide_mpp", "tissue", "min_tissue", "max_pen", "regions", "selector", "dry_run",
    "scheduler", "replace",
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
    pooling: str | None = option(
        "How a transformer's tokens become one vector: class, mean, class+mean, or model (the network's own output). "
        "A ResNet also takes third-stage. By default the encoder's own.",
        None,
        metavar="NAME",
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
    max_patches: int | None = option(
        "For a quick first answer, embed at most N patches of each slide, spread evenly over its tissue. A larger N, "
        "or none, later adds only the missing ones.",
        None,
        metavar="N",
        ge=1,
    )
    like: Location | None = option(
        "Copy the recipe that this run or model was trained on, with its --max-patches.", None, metavar="RUN", path=True
    )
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
        "Keep to your own regions: a folder with a QuPath GeoJSON file, an Aperio or ASAP XML file or a mask image "
        "for each slide, named by its id, or one such file for one slide.",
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
    replace: bool = option("Let a file from another folder replace the cached slide that has its id.", False)
    precision: Precision = option(
        "auto is float16 on a GPU and float32 on a CPU. float32 is exact everywhere, and redoes slides that were "
        "embedded otherwise. bfloat16 is faster on a CPU that has it, and moves features slightly.",
        "auto",
    )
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


@command(ExtractOptions)
def extract(options: ExtractOptions) -> Extraction:
    """Find each slide's tissue, cut it into patches, embed those and cache the features.

    A rerun skips the slides that are finished. A slide that fails is named with its cause, and the others go on.

    Returns
    -------
    Extraction
        The sets that were filled, the slides that were extracted, and the cause of each failure.

    Examples
    --------
    >>> from pathlib import Path
    >>> import featcache
    >>> from featcache.synthetic.slides import write_slide
    >>> from featcache.synthetic.tissue import draw_tissue
    >>> slide = write_slide(Path("a.svs"), draw_tissue(1200, 1200, seed=0, fill=0.8))
    >>> result = featcache.extract(slide, cache="cache", encoder="colors", mpp=0.5, max_patches=4)
    >>> result.extracted, result.patches, result.partial
    (('a',), 4, ('a',))
    >>> featcache.extract(slide, cache="cache", encoder="colors", mpp=0.5).partial
    ()
    """
    started = time.perf_counter()
    work = find_work(options)
    notices.give_notices(work)
    estimate = None
    if options.dry_run:
        results, estimate = dry_run.rehearse(work, Path(options.page))
    else:
        results = [result for pending in work for result in run.carry_out(pending, options.scheduler)]
    seconds = time.perf_counter() - started
    return summarise(work, results, max_failures=options.max_failures, seconds=seconds, estimate=estimate)


def find_work(options: ExtractOptions) -> "list[triage.Triage]":
    """Say what `extract` would have to do, for each scale that its encoders need. Nothing is written."""
    if options.from_pixels:
        slides = slide_list.list_kept_pixels(Cache(options.cache).open_set(options.from_pixels), shard=options.shard)
    else:
        regions = Path(options.regions) if options.regions else None
        slides = slide_list.list_slides(sources.find_slides(options.slides), regions=regions, shard=options.shard)
    wanted = triage.Wanted(
        views=options.views,
        keep_pixels=plan.ALL_PIXELS if options.keep_pixels == "all" else int(options.keep_pixels or 0),
        max_patches=options.max_patches or (_sample_to_copy(options) if options.like else None),
    )
    return [triage.triage(slides, one, wanted, replace_namesakes=options.replace) for one in make_plans(options)]


def make_plans(options: ExtractOptions) -> "list[plan.Plan]":
    """Resolve the encoders, recipes and sets' names, and refuse a set that has another recipe."""
    cache = Cache(options.cache)
    request = planning.SetRequest(
        encoders=options.encoder,
        names=options.name,
        stain=options.stain,
        pooling=options.pooling,
        icc=options.icc,
        sampling={name: getattr(options, name) for name in planning.SAMPLING_OPTIONS},
        regions=bool(options.regions),
        selector=selector_model.Selector.load(options.selector) if options.selector else None,
        pixels=cache.open_set(options.from_pixels).recipe if options.from_pixels else None,
    )
    running = ("from_pixels", "slide_mpp", "reader", "device", "precision", "workers", "batch_size")
    requests = _like_the_run(request, options) if options.like else [request]
    settings = {name: getattr(options, name) for name in running}
    return planning.joined([one for own in requests for one in planning.make_plans(cache, own, **settings)])


def _run_to_copy(path: Path) -> "run_folder.RunFolder":
    """A run of several labels holds a run for each, all of one recipe."""
    candidates = (path / SETTINGS, *sorted(path.glob(f"*/{SETTINGS}")))
    return model_folder.folder_of(next((file.parent for file in candidates if file.exists()), path))


def _like_the_run(request: "planning.SetRequest", options: ExtractOptions) -> "list[planning.SetRequest]":
    """Ask for each of the run's feature sets."""
    copied = _run_to_copy(Path(str(options.like)))
    if copied.is_finetuned() and not options.keep_pixels:
        log.warning(spelled("That run is fine-tuned and predicts from pixels, which only --keep-pixels stores"))
    manifest = copied.manifest()
    recipes = manifest.feature_recipes
    if len(recipes) == 1:
        return [replace(request, like=recipes[0])]
    if {len(request.encoders), len(request.names)} - {0, len(recipes)}:
        raise UsageError(
            f"that run combines the sets {', '.join(manifest.set_names)}, so give --encoder and --name once for each, "
            "in that order, or not at all"
        )
    names = request.names or manifest.set_names
    return [
        replace(request, like=recipe, encoders=request.encoders[place : place + 1], names=[names[place]])
        for place, recipe in enumerate(recipes)
    ]


def _sample_to_copy(options: ExtractOptions) -> int | None:
    if size := _run_to_copy(Path(str(options.like))).manifest().max_patches:
        log.info("That run was trained on samples of %s patches, so these slides are sampled alike", f"{size:,}")
    return size
