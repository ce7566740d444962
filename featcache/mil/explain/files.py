"""A heatmap's files, which replace only files of an earlier heatmap."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from featcache.cache.slide import SlideRecord
from featcache.mil.explain.drawing import png
from featcache.mil.explain.heatmap import PatchHeatmap
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.outputs import OutputKind, head_matches

_is_table = head_matches(r"x,y,score,(likeliest,[^\n]*,)?attention(,log_odds[^\n]*)?\n")
_is_geojson = head_matches(
    r'\{"type": "FeatureCollection", "features": \[\{"type": "Feature", "geometry": \{[^}]*\}, "properties": '
    r'\{"objectType": "tile", "color": \[[^]]*\], "measurements": \{"score": [^}]*"attention": '
)
_is_figure = head_matches(r".PNG.{0,80}tEXtSoftware.Matplotlib version")


def _is_released(path: Path) -> bool:
    """Recognise the files of version 0.1. It wrote no picture without a table beside it."""
    if path.suffix != ".png":
        return _is_table(path) or _is_geojson(path)
    table = path.with_name(path.stem.removesuffix(".gallery") + ".csv")
    return _is_figure(path) and table.is_file() and _is_table(table)


HEATMAP = OutputKind("a heatmap", recognise=_is_released)


@dataclass(frozen=True)
class HeatmapFiles:
    image: Path
    table: Path
    geojson: Path | None  # None if the patches' positions are not in pixels
    gallery: Path | None

    @classmethod
    def planned(cls, folder: Path, record: SlideRecord, *, gallery: bool) -> Self:
        """Name a slide's files, and refuse if any is taken."""
        files = cls(
            folder / f"{record.slide_id}.png",
            folder / f"{record.slide_id}.csv",
            None if record.in_microns else folder / f"{record.slide_id}.geojson",
            folder / f"{record.slide_id}.gallery.png" if gallery and record.kept_pixels else None,
        )
        HEATMAP.check(*(path for path in vars(files).values() if path))
        return files

    def write(self, heatmap: PatchHeatmap, gallery_size: int) -> "HeatmapFiles":
        """Write the files, and return those that there was something to put in."""
        with HEATMAP.writing(self.image) as partial:
            partial.write_bytes(png(heatmap.plot()))
        with HEATMAP.writing(self.table) as partial:
            write_table(partial, heatmap.to_frame())
        if self.geojson:
            with HEATMAP.writing(self.geojson) as partial:
                partial.write_text(heatmap.to_geojson(), encoding="utf-8")
        if self.gallery and (figure := heatmap.plot_gallery(gallery_size)):
            with HEATMAP.writing(self.gallery) as partial:
                partial.write_bytes(png(figure))
            return self
        return HeatmapFiles(self.image, self.table, self.geojson, None)
