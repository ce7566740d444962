"""The style and layout of figures, which have a journal's column widths.

They are drawn without pyplot, so that a notebook's own figures and settings are left alone.
"""

import base64
import io
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2DBase, ScaledTranslation

# Okabe and Ito's colours, with a darker red so that the first three differ in lightness too.
COLOURS = ("#0072B2", "#E69F00", "#A50F2D", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#999999")
GREY = "#8a939e"
FONT = "DejaVu Sans"
FONT_SIZE = 7.5
# Lengths are in inches.
ONE_COLUMN = 89 / 25.4
TWO_COLUMNS = 183 / 25.4
MARGIN = 0.06
LINE = 0.135
MOST_LINES = 8  # of one label

_STYLE = {
    "svg.fonttype": "none", "svg.hashsalt": "featcache", "pdf.fonttype": 42, "text.parse_math": False,
    "font.size": FONT_SIZE, "font.sans-serif": [FONT, "Verdana", "Arial"], "axes.spines.top": False,
    "axes.spines.right": False, "axes.linewidth": 0.6, "xtick.major.width": 0.6, "ytick.major.width": 0.6,
    "lines.linewidth": 1.3, "axes.prop_cycle": cycler(color=COLOURS),
}  # fmt: skip
_lock = threading.Lock()  # matplotlib's settings are global


class NotebookFigure(Figure):
    """A figure that shows in a notebook although pyplot does not know it."""

    def _repr_svg_(self) -> str:
        return to_svg(self).decode()


@contextmanager
def drawing() -> Iterator[None]:
    """Make figures inside this block. Text stays text in the SVG, so a glyph that matplotlib lacks is no fault."""
    with _lock, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Canvas:
    """A figure that is filled from the top, and is as tall as what it holds. Automatic layout would draw it twice."""

    def __init__(self, width: float) -> None:
        self.width = width
        self.depth = MARGIN  # from the top to where the next thing goes
        self.figure = NotebookFigure((width, 1))
        top_left = ScaledTranslation(0, 1, cast(Affine2DBase, self.figure.transFigure))
        self.inches = self.figure.dpi_scale_trans + top_left  # y is −depth
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}

    def write(self, x: float, depth: float, text: str, **style: Any) -> None:
        """Put text with the middle of its first line half a line below `depth`."""
        for index, line in enumerate(text.split("\n")):
            self.figure.text(x, -depth - (index + 0.76) * LINE, line, transform=self.inches, **style)

    def rule(self, xs: list[float], depths: list[float], **style: Any) -> None:
        self.figure.add_artist(Line2D(xs, [-depth for depth in depths], transform=self.inches, **style))

    def title(self, text: str) -> None:
        lines = wrapped(text, (self.width - 2 * MARGIN) / 1.3)  # bold and larger
        self.write(MARGIN, self.depth, lines, fontweight="bold", fontsize=FONT_SIZE + 1)
        self.depth += height_of(lines) + 0.07

    def key(self, label: str, value: str = "", **style: Any) -> None:
        """Add a line of the legend, which lies outside the axes and so never covers data."""
        right = self.width - MARGIN
        left = MARGIN + 0.3
        room = right - left - width_of(value) - 0.08
        is_beside = room > 1.1 or width_of(label) < room
        lines = wrapped(label, room if is_beside else right - left)
        middle = self.depth + LINE / 2
        places = [MARGIN, MARGIN + 0.11, MARGIN + 0.22]
        self.rule(places, [middle] * 3, markevery=[1], **style)
        self.write(left, self.depth, lines)
        self.depth += height_of(lines)
        if value:
            self.write(right, self.depth - (height_of(lines) if is_beside else 0), value, ha="right")
            self.depth += 0 if is_beside else LINE

    def axes(self, left: float, right: float, height: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1))
        self._boxes[axes] = (left, self.depth, right - left, height)
        self.depth += height
        return axes

    def name_axes(self, axes: Axes, x_label: str, y_label: str = "", *, tick_width: float = 0.3) -> None:
        """Label the last axes, whose ticks' numbers take up to `tick_width` on the left."""
        left, _, width, height = self._boxes[axes]
        lines = wrapped(x_label, width)
        axes.set_xlabel(lines)
        axes.xaxis.set_label_coords(left + width / 2, -self.depth - 0.22, self.inches)
        axes.set_ylabel(wrapped(y_label, height))
        axes.yaxis.set_label_coords(left - tick_width - 0.06, height / 2 - self.depth, self.inches)
        self.depth += 0.26 + height_of(lines)

    def finished(self) -> Figure:
        total = self.depth + MARGIN
        self.figure.set_size_inches(self.width, total)
        for axes, (left, top, width, height) in self._boxes.items():
            axes.set_position((left / self.width, 1 - (top + height) / total, width / self.width, height / total))
        return self.figure


@lru_cache(4096)
def width_of(text: str) -> float:
    font = FontProperties(family=FONT, size=FONT_SIZE)
    widths = (text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in text.split("\n"))
    return max(widths) / 72 if text else 0


def height_of(text: str) -> float:
    return LINE * (text.count("\n") + 1)


def wrapped(text: str, width: float) -> str:
    """Break a label into lines of at most `width`. Only one of very many lines loses its end."""
    text = "".join(character if character.isprintable() else " " for character in text)
    lines = text
    characters = len(text)
    while (widest := width_of(lines)) > width and characters > 4:
        characters = max(4, min(characters - 1, int(1.1 * characters * width / widest)))
        lines = textwrap.fill(text, characters, max_lines=MOST_LINES, placeholder=" …")
    return lines


def to_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    with drawing():
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def svg_address(svg: bytes) -> str:
    """The address by which a page holds the image itself."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
