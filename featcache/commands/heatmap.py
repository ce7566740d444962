"""The heatmap command."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.commands.mil_options import ApplyOptions
from featcache.progress import progress_bar
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError, examples
from featcache_stats.common.options import Location, argument, command, option
from featcache_stats.common.results import Result, frame_of
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from featcache.mil import sources
    from featcache.mil.explain import files
    from featcache.mil.explain.heatmap import PatchHeatmap
    from featcache.mil.runs import explained as explaining
    from featcache.mil.runs import heatmaps
    from featcache.mil.runs import run as runs
else:
    sources = deferred("featcache.mil.sources")
    files = deferred("featcache.mil.explain.files")
    explaining = deferred("featcache.mil.runs.explained")
    heatmaps = deferred("featcache.mil.runs.heatmaps")
    runs = deferred("featcache.mil.runs.run")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeatmapOptions(ApplyOptions):
    slide_ids: Sequence[str] = argument(
        "The slides to draw. A patient's id, a pattern such as '*-DX1*', or all stands for those that the run takes.",
        metavar="SLIDE_ID...",
    )
    _: KW_ONLY
    out: Location = option("The folder to write.", metavar="DIR", path=True)
    gallery: int = option("Patches at each end of the gallery, where pixels are cached.", 8, metavar="N", ge=0, le=64)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.slide_ids:
            raise UsageError("name at least one slide, or all; featcache info CACHE --slides lists them")


@dataclass(frozen=True, kw_only=True)
class SlideHeatmap(Result):
    """One slide's files, and the values that they show."""

    slide_id: str
    patient_id: str
    score: float | None  # the patient's, as predict gives it
    origin: str  # "external", "cross-validated" or "unknown"
    image: Path
    table: Path
    geojson: Path | None  # None if the patches' positions are not in pixels
    gallery: Path | None
    values: InitVar["PatchHeatmap"]  # no field, since --json prints those

    def __post_init__(self, values: "PatchHeatmap") -> None:
        vars(self)["_data"] = values

    @property
    def data(self) -> "PatchHeatmap":
        return vars(self)["_data"]

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each patch: `x`, `y`, `score`, `attention`, and for classes `log_odds`."""
        return self.data.to_frame()

    def plot(self) -> "Figure":
        """Return the `image` as a matplotlib figure."""
        return self.data.plot()

    def __str__(self) -> str:
        paths = [str(path) for path in (self.image, self.gallery, self.geojson, self.table) if path]
        score = "" if self.score is None else f": the patient's score is {self.score:.4g}"
        return "\n  ".join([f"{self.slide_id} ({self.origin}){score}", *paths])


@dataclass(frozen=True)
class Heatmaps(Result):
    """The heatmap of each slide that was asked for."""

    slides: tuple[SlideHeatmap, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each slide, with its files."""
        return frame_of(SlideHeatmap, self.slides)

    def __str__(self) -> str:
        return "\n".join(map(str, self.slides))


@command(HeatmapOptions)
def heatmap(options: HeatmapOptions) -> Heatmaps:
    """Draw each patch's score and attention over the cached thumbnail, on one colour scale for the run.

    Also writes them as a table and as GeoJSON for QuPath, and where pixels are cached a gallery of the highest and
    lowest patches. No slide is opened.

    Returns
    -------
    Heatmaps
        Each of its `slides` has the paths of its files, its patches' values from `to_frame()`, and a matplotlib
        figure from `plot()`.

    Examples
    --------
    >>> import featcache, pandas as pd
    >>> from featcache.synthetic.features import example_cache
    >>> cache = example_cache("cache", slides=16)
    >>> table = pd.DataFrame({"patient_id": [f"slide-{number}" for number in range(1, 17)], "idh": [0, 1] * 8})
    >>> run = featcache.fit_mil(cache, table=table, label="idh", head="abmil", repeats=1, out="run")
    >>> (slide,) = featcache.heatmap("run", cache, "slide-3", out="heatmaps").slides
    >>> list(slide.to_frame().columns)
    ['x', 'y', 'score', 'attention', 'log_odds']
    """
    out = Path(options.out)
    explained = explain_run(options, scratch=out, named=options.slide_ids)
    subjects = heatmaps.slides_to_map(explained, options.slide_ids)
    planned = [
        files.HeatmapFiles.planned(out, subject.slide.record, gallery=options.gallery > 0) for subject in subjects
    ]
    drawn = []
    with progress_bar("Drawing", total=len(subjects), unit="slide") as bar:
        for subject, paths in zip(subjects, planned, strict=True):
            values = heatmaps.map_slide(explained, subject)
            drawn.append(
                SlideHeatmap(
                    slide_id=subject.slide.id,
                    patient_id=subject.patient,
                    score=subject.score,
                    origin=subject.standing.origin,
                    values=values,
                    **vars(paths.write(values, options.gallery)),
                )
            )
            bar.update()
    if in_microns := [f'"{slide.slide_id}"' for slide in drawn if slide.geojson is None]:
        advice = spelled("import with --slide-mpp")
        log.warning("No GeoJSON for %s, whose positions are microns; %s", examples(in_microns, 3), advice)
    return Heatmaps(tuple(drawn))


def explain_run(options: ApplyOptions, *, scratch: Path, named: Sequence[str] = ()) -> "explaining.ExplainedRun":
    """Open the run and the cache's set that fits it."""
    run = runs.load_model(options.run, head=options.head)
    sets = run.matching_sets(Cache(options.cache), options.features)
    run.warn_of_other_patches(sets)
    resources = sources.Resources(
        device=options.device, memory=options.memory, scratch=scratch, encoder=options.encoder
    )
    return explaining.ExplainedRun(run, sets, options.read_choice(), resources, named, shown=options.features)
