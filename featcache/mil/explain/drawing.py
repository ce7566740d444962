"""Figures of what models learnt: maps and galleries of patches, and learning curves."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from featcache.cache.pixels import KeptPixels
from featcache_stats.common.arrays import Floats, Ints

PANEL_INCHES = 4.5
PANELS_IN_A_ROW = 3
LETTERS_AN_INCH = 9
OPACITY = 0.75


@dataclass(frozen=True)
class ColourLayer:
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
        below = bool(self.values.min() < self.limits[0])
        above = bool(self.values.max() > self.limits[1])
        return ("neither", "min", "max", "both")[below + 2 * above]


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an id in a script that the font lacks
        figure.savefig(image, format="png", dpi=150, pil_kwargs={"compress_level": 2})
    return image.getvalue()


class _InlineFigure(Figure):
    """A figure that a notebook shows even where pyplot has not been used."""

    def _repr_png_(self) -> bytes:
        return png(self)


def _titled(title: str, width: float, height: float) -> Figure:
    figure = _InlineFigure((width, height), layout="constrained")
    columns = int(width * LETTERS_AN_INCH)
    figure.suptitle("\n".join(textwrap.fill(line, columns) for line in title.splitlines()), size=11, parse_math=False)
    return figure


def draw_map(
    title: str,
    outlines: Floats,
    layers: Sequence[ColourLayer],
    thumbnail: NDArray[Any] | None = None,
    slide_size: tuple[int, int] = (0, 0),
) -> Figure:
    """Draw the thumbnail, which spans `slide_size`, and then each layer over it, cropped to the patches."""
    low = outlines.min((0, 1))
    high = outlines.max((0, 1))
    margin = 0.03 * (high - low).max()
    left, top = low - margin
    right, bottom = high + margin
    panels: list[ColourLayer | None] = [*layers] if thumbnail is None else [None, *layers]
    columns = min(len(panels), PANELS_IN_A_ROW)
    rows = -(-len(panels) // columns)
    height = PANEL_INCHES * float(np.clip((bottom - top) / (right - left), 0.3, 1.6)) + 0.7
    figure = _titled(title, max(PANEL_INCHES * columns, 6.5), height * rows + 0.6)
    for place, layer in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        if thumbnail is not None:
            axes.imshow(thumbnail, extent=(0, *slide_size, 0))
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        axes.set_axis_off()
        if layer is not None:
            colours = layer.colours.to_rgba(layer.values, alpha=1 if thumbnail is None else OPACITY)
            axes.add_collection(PolyCollection(list(outlines), facecolors=colours, linewidths=0, antialiased=False))
            bar = figure.colorbar(
                layer.colours, ax=axes, location="bottom", shrink=0.8, pad=0.02, extend=layer.overflow
            )
            bar.set_label(layer.name, parse_math=False)
    return figure


def draw_gallery(
    title: str, pixels: KeptPixels, rows: Ints, layers: Sequence[ColourLayer], count: int
) -> Figure | None:
    """Show the highest and lowest of the patches at `rows` whose pixels are kept, unless there are too few."""
    _, shown, positions = np.intersect1d(rows, pixels.rows, return_indices=True)
    count = min(count, len(shown) // 2)
    if not count:
        return None
    figure = _titled(title, max(1.5 * count, 6.5), 3.9 * len(layers) + 0.6)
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
    return figure


def draw_curves(title: str, curves: pd.DataFrame) -> Figure:
    """Draw each split's training and validation loss, with a dot at the epoch that it kept."""
    figure = _titled(title, 2 * PANEL_INCHES, 3.6)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, column, name in zip(panels, ("train_loss", "validation_loss"), ("Training", "Validation"), strict=True):
        for _, curve in curves.groupby("split"):
            axes.plot(curve["epoch"], curve[column], color="C0", alpha=0.4, linewidth=1)
        chosen = curves[curves["chosen"]]
        axes.scatter(chosen["epoch"], chosen[column], color="C1", s=14, zorder=3, label="Epoch kept")
        axes.set(title=name, xlabel="Epoch")
    panels[0].set_ylabel("Loss")
    panels[1].legend()
    return figure
