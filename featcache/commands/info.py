"""The info command: what a cache holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.cache.slide import SlideRecord
from featcache.cache.store import Cache, FeatureSet
from featcache.commands.options import CacheOptions
from featcache.progress import byte_size
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted
from featcache_stats.common.options import Location, command, option
from featcache_stats.common.results import Result, frame_of
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd

    from featcache.cache import sheet, wrong_colours
    from featcache.slides import sources
else:
    sheet = deferred("featcache.cache.sheet")
    sources = deferred("featcache.slides.sources")
    wrong_colours = deferred("featcache.cache.wrong_colours")

MOST_NAMED = 10  # partial slides, unless every slide is listed


@dataclass(frozen=True, kw_only=True)
class InfoOptions(CacheOptions):
    slides: bool = option("List every slide too.", False)
    manifest: Sequence[Location] = option(
        "Say which slides of this manifest, or folder of slides, are still missing.", (), metavar="PATH", path=True
    )
    page: Location | None = option(
        "Write an HTML page of thumbnails with the patches drawn on them, outliers first.",
        None,
        metavar="FILE",
        path=True,
    )


@dataclass(frozen=True)
class SlideInfo:
    """A usable slide."""

    slide_id: str
    patient_id: str | None
    patches: int
    mpp: float | None
    size: int  # bytes
    partial: bool  # it holds only a sample of its patches
    grid_patches: int | None  # how many patches it has in all, where that is known
    outdated: bool  # it was cut by code that has since been corrected

    def __str__(self) -> str:
        whole = f" of {self.grid_patches:,}" if self.partial and self.grid_patches else ""
        notes = [note for note, holds in (("partial", self.partial), ("outdated", self.outdated)) if holds]
        return ", ".join([f"{self.slide_id}: {self.patches:,}{whole} patches", byte_size(self.size), *notes])


@dataclass(frozen=True)
class SetInfo:
    """A feature set."""

    name: str
    recipe: dict[str, Any]
    dimension: int
    patches: int
    size: int  # bytes
    slides: tuple[SlideInfo, ...]
    failures: dict[str, str]  # the cause for each slide that failed or is damaged
    missing: tuple[str, ...] | None  # of the manifest, if one was given

    def lines(self, *, list_slides: bool) -> list[str]:
        embedding = self.recipe["embedding"]
        scale = f", {embedding['patch_size']} px at {embedding['mpp']} µm/px" if embedding.get("mpp") else ""
        heading = (
            f"{self.name}: {counted(len(self.slides), 'slide')}, {self.patches:,} patches, "
            f"{self.dimension:,} features each{scale}, {byte_size(self.size)}"
        )
        partial = [slide for slide in self.slides if slide.partial]
        details = [str(slide) for slide in (self.slides if list_slides else partial[:MOST_NAMED])]
        if partial:
            unnamed = ", and --slides lists them all" if len(details) < len(partial) else ""
            advice = f"extract without --max-patches adds the rest{unnamed}"
            details.append(spelled(f"partial: {counted(len(partial), 'slide')}; {advice}"))
        if outdated := sum(slide.outdated for slide in self.slides):
            details.append(f"outdated: {counted(outdated, 'slide')} cut by an older featcache, which extract redoes")
        details += [f"failed: {slide_id}: {cause}" for slide_id, cause in self.failures.items()]
        if self.missing is not None:
            details += [f"missing: {slide_id}" for slide_id in self.missing] or ["no slide is missing"]
        return [heading, *(f"  {line}" for line in details)]


@dataclass(frozen=True)
class CacheInfo(Result):
    """What `info` found."""

    sets: tuple[SetInfo, ...]
    list_slides: bool
    page: Path | None

    def __str__(self) -> str:
        lines = [line for found in self.sets for line in found.lines(list_slides=self.list_slides)]
        page = [f"Thumbnails: {self.page}"] if self.page else []
        return "\n".join([*(lines or ["The cache holds no sets."]), *page])

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each usable slide of each set, which the column `features` names."""
        frame = frame_of(SlideInfo, (slide for found in self.sets for slide in found.slides))
        frame.insert(0, "features", [found.name for found in self.sets for _ in found.slides])
        return frame


def _slide_info(record: SlideRecord) -> SlideInfo:
    return SlideInfo(
        slide_id=record.slide_id,
        patient_id=record.patient_id,
        patches=record.patches,
        mpp=record.mpp,
        size=record.size,
        partial=record.partial,
        grid_patches=record.grid_patches,
        outdated=record.outdated,
    )


def _set_info(features: FeatureSet, records: Mapping[str, SlideRecord], wanted: list[str] | None) -> SetInfo:
    usable = {slide_id: record for slide_id, record in records.items() if not record.damage}
    damaged = {slide_id: f"damaged ({record.damage})" for slide_id, record in records.items() if record.damage}
    return SetInfo(
        name=features.name,
        recipe=features.recipe.to_json(),
        dimension=max((record.dimension for record in usable.values()), default=0),
        patches=sum(record.patches for record in usable.values()),
        size=sum(record.size for record in records.values()),
        slides=tuple(map(_slide_info, usable.values())),
        failures={slide_id: spelled(cause) for slide_id, cause in (damaged | features.failures()).items()},
        missing=None if wanted is None else tuple(slide_id for slide_id in wanted if slide_id not in usable),
    )


def _write_page(path: Path, sets: Sequence[tuple[FeatureSet, Mapping[str, SlideRecord], SetInfo]]) -> None:
    cards = []
    failures: dict[str, str] = {}
    for features, records, found in sets:
        prefix = f"{features.name}/" if len(sets) > 1 else ""
        for slide in found.slides:
            cards.append(sheet.cached_card(features, records[slide.slide_id], prefix + slide.slide_id))
        failures |= {prefix + slide_id: cause for slide_id, cause in found.failures.items()}
    sheet.write_sheet(path, "Slides of " + ", ".join(found.name for *_, found in sets), cards, failures)


@command(InfoOptions)
def info(options: InfoOptions) -> CacheInfo:
    """List a cache's sets, with their slides, patches, size and failures.

    Returns
    -------
    CacheInfo
        `sets` describes each set, and `to_frame()` has a row for each slide.

    Examples
    --------
    >>> import featcache
    >>> from featcache.synthetic.features import example_cache
    >>> featcache.info(example_cache("cache")).to_frame()[["slide_id", "patches"]]
      slide_id  patches
    0  slide-1       20
    1  slide-2       20
    2  slide-3       20
    """
    page = None if options.page is None else Path(options.page)
    if page:
        sheet.SLIDE_PAGE.check(page)
    wanted = None
    if options.manifest:
        wanted = [source.slide_id for source in sources.find_slides(list(map(str, options.manifest)))]
    sets = []
    for features in Cache(options.cache).sets(options.features):
        records = features.records()
        if any(record.outdated for record in records.values()):
            records = wrong_colours.with_wrong_colours_marked(features, records)
        sets.append((features, records, _set_info(features, records, wanted)))
    if page:
        _write_page(page, sets)
    return CacheInfo(tuple(found for *_, found in sets), list_slides=options.slides, page=page)
