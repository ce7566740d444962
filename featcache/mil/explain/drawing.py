"""Figures of what models learnt: maps and galleries of patches, and learning curves."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import FuncNorm, LinearSegmentedColormap
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray

from featcache.cache.pixels import KeptPixels
from featcache.mil.explain.scales import ColourLayer
from featcache_stats.common.arrays import Floats, Ints

PANEL_INCHES = 4.5
PANELS_IN_A_ROW = 3
LETTERS_AN_INCH = 9
OPACITY = 0.7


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


def _add_colour_bar(figure: Figure, axes: Axes, layer: ColourLayer) -> None:
    low, high = layer.limits
    colours = ScalarMappable(
        FuncNorm((layer.scale.compress, layer.scale.expand), low, high),
        LinearSegmentedColormap.from_list("", layer.palette / 255),
    )
    bar = figure.colorbar(
        colours, ax=axes, location="bottom", shrink=0.9, pad=0.03, extend="both" if layer.diverges else "max"
    )
    ticks = layer.ticks()
    bar.set_ticks(list(ticks.values()), labels=list(ticks), fontsize=8)
    bar.set_label(layer.name + ("" if layer.patient is None else "; ▼ the patient"), parse_math=False)
    if layer.patient is not None:
        bar.ax.plot(np.clip(layer.patient, low, high), 1, "kv", transform=bar.ax.get_xaxis_transform(), clip_on=False)


def _add_scale_bar(axes: Axes, width: float, microns: float) -> None:
    """Draw a round length of up to a quarter of `width`, whose unit is that many `microns`."""
    longest = width * microns / 4
    power = 10.0 ** math.floor(math.log10(longest))
    length = power * max(step for step in (1, 2, 5) if step == 1 or step * power <= longest)
    label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    bar = AnchoredSizeBar(axes.transData, length / microns, label, "lower left", 0.3, sep=3, size_vertical=width / 150)
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)


def draw_map(
    title: str,
    outlines: Floats,
    layers: Sequence[ColourLayer],
    thumbnail: NDArray[Any] | None = None,
    slide_size: tuple[int, int] = (0, 0),
    microns: float | None = None,
) -> Figure:
    """Draw the thumbnail, which spans `slide_size`, and then each layer over a grey copy, cropped to the patches.

    `microns` is the length of a unit of the outlines, without which there is no scale bar.
    """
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
            # Under a layer the stain would tint the colours, which would then match no part of the bar.
            picture = thumbnail if layer is None else thumbnail.mean(axis=2, dtype=np.float32)
            axes.imshow(picture, "gray", vmin=0, vmax=255, extent=(0, *slide_size, 0))
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        axes.set_axis_off()
        if microns and place == 1:
            _add_scale_bar(axes, right - left, microns)
        if layer is not None:
            patches = PolyCollection(list(outlines), facecolors=layer.colours() / 255, linewidths=0, antialiased=False)
            patches.set_alpha(1 if thumbnail is None else OPACITY)
            axes.add_collection(patches)
            _add_colour_bar(figure, axes, layer)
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
