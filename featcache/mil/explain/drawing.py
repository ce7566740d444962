"""Values of patches as pictures, and as GeoJSON for QuPath."""

import json
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from featcache.cache.pixels import KeptPixels
from featcache.cache.slide import SlideRecord
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.files import replacing

PANEL_INCHES = 4.5
PANELS_IN_A_ROW = 3
LETTERS_AN_INCH = 9
OPACITY = 0.75


@dataclass(frozen=True)
class PatchMap:
    """Where a slide's patches lie, in level-0 pixels."""

    record: SlideRecord
    corners: NDArray[Any]  # (n, 2): x and y of the top left
    side: float

    @property
    def outlines(self) -> Floats:
        """(n, 5, 2): closed rings."""
        return self.corners[:, None] + self.side * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], float)


@dataclass(frozen=True)
class Layer:
    """A value for each patch, and the range of its colour bar."""

    name: str
    values: Floats
    limits: tuple[float, float]
    colour_map: str = "coolwarm"

    @property
    def colours(self) -> ScalarMappable:
        return ScalarMappable(Normalize(*self.limits), self.colour_map)

    @property
    def overflow(self) -> str:
        """Which ends of the colour bar some values lie beyond, in Matplotlib's words."""
        below, above = bool(self.values.min() < self.limits[0]), bool(self.values.max() > self.limits[1])
        return ("neither", "min", "max", "both")[below + 2 * above]


def _save(figure: Figure, title: str, path: Path) -> None:
    columns = int(figure.get_figwidth() * LETTERS_AN_INCH)
    figure.suptitle("\n".join(textwrap.fill(line, columns) for line in title.splitlines()), size=11, parse_math=False)
    with replacing(path) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an id in a script that the font lacks
        figure.savefig(partial, format="png", dpi=150, pil_kwargs={"compress_level": 2})


def draw_map(
    path: Path, title: str, patches: PatchMap, layers: Sequence[Layer], thumbnail: NDArray[Any] | None
) -> None:
    """Draw the thumbnail, if there is one, and then each layer over it, cropped to the patches."""
    outlines, record = patches.outlines, patches.record
    low, high = outlines.min((0, 1)), outlines.max((0, 1))
    margin = 0.03 * (high - low).max()
    (left, top), (right, bottom) = low - margin, high + margin
    panels: list[Layer | None] = [*layers] if thumbnail is None else [None, *layers]
    columns = min(len(panels), PANELS_IN_A_ROW)
    rows = -(-len(panels) // columns)
    height = PANEL_INCHES * float(np.clip((bottom - top) / (right - left), 0.3, 1.6)) + 0.7
    figure = Figure((max(PANEL_INCHES * columns, 6.5), height * rows + 0.6), layout="constrained")
    for place, layer in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        if thumbnail is not None:
            axes.imshow(thumbnail, extent=(0, record.width or 0, record.height or 0, 0))
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        axes.set_axis_off()
        if layer is not None:
            colours = layer.colours.to_rgba(layer.values, alpha=1 if thumbnail is None else OPACITY)
            axes.add_collection(PolyCollection(list(outlines), facecolors=colours, linewidths=0, antialiased=False))
            bar = figure.colorbar(
                layer.colours, ax=axes, location="bottom", shrink=0.8, pad=0.02, extend=layer.overflow
            )
            bar.set_label(layer.name, parse_math=False)
    _save(figure, title, path)


def draw_gallery(path: Path, title: str, pixels: KeptPixels, rows: Ints, layers: Sequence[Layer], count: int) -> bool:
    """Show the highest and lowest of the patches at `rows` whose pixels are kept. Return False if there are too few."""
    _, shown, positions = np.intersect1d(rows, pixels.rows, return_indices=True)
    count = min(count, len(shown) // 2)
    if not count:
        return False
    figure = Figure((max(1.5 * count, 6.5), 3.9 * len(layers) + 0.6), layout="constrained")
    strips = iter(figure.subfigures(2 * len(layers), squeeze=False).flat)
    for layer in layers:
        values = layer.values[shown]
        for end, chosen in (("highest", np.argsort(-values)[:count]), ("lowest", np.argsort(values)[:count])):
            strip = next(strips)
            strip.suptitle(f"{layer.name}: {end}", fontsize=10, x=0.005, ha="left", parse_math=False)
            cells = strip.subplots(1, count, squeeze=False).flat
            for axes, image, value in zip(cells, pixels.read(positions[chosen]), values[chosen], strict=True):
                axes.imshow(image)
                axes.set_title(f"{value:.3g}", fontsize=9)
                axes.set_axis_off()
    _save(figure, title, path)
    return True


def write_geojson(path: Path, patches: PatchMap, measurements: pd.DataFrame, coloured_by: Layer) -> None:
    """Write the patches as QuPath's tiles. Its origin is the corner of the scanned area, not that of level 0."""
    outlines = patches.outlines - (patches.record.bounds_x, patches.record.bounds_y)
    colours = coloured_by.colours.to_rgba(coloured_by.values, bytes=True)[:, :3]
    tiles = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [outline]},
            "properties": {"objectType": "tile", "color": colour, "measurements": values},
        }
        for outline, colour, values in zip(
            outlines.round(2).tolist(), colours.tolist(), measurements.to_dict("records"), strict=True
        )
    ]
    with replacing(path) as partial:
        partial.write_text(json.dumps({"type": "FeatureCollection", "features": tiles}), encoding="utf-8")
