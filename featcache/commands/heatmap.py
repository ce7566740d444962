"""The heatmap command."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from featcache.commands.mil_options import (
    ApplyOptions,
)
from featcache_stats.common.options import Location, argument, command, option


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
    from featcache.mil.explain.heatmap import draw_heatmaps

    return draw_heatmaps(options)
