"""The style of figures, which are drawn without pyplot so that a notebook's own figures and settings are left alone."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#999999")
GREY = "#8a939e"
LONGEST_LABEL = 34  # characters
CHARACTER = 0.075  # inches

_STYLE = {
    "svg.fonttype": "none", "svg.hashsalt": "featcache", "text.parse_math": False, "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"], "axes.spines.top": False, "axes.spines.right": False,
    "axes.titlesize": 10, "axes.titleweight": "bold", "axes.titlelocation": "left", "axes.titley": 1.0,
    "legend.frameon": False, "legend.fontsize": 8, "axes.prop_cycle": cycler(color=COLOURS),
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


def panel(title: str, *, width: float = 4.0, height: float = 2.8, left: float = 0.7, below: float = 0.55) -> Axes:
    """Axes with fixed margins, all in inches: automatic layout would draw every figure twice."""
    full_width = left + width + 0.25
    full_height = below + height + 0.35
    figure = NotebookFigure((full_width, full_height))
    axes = figure.add_axes((left / full_width, below / full_height, width / full_width, height / full_height))
    axes.set_title(clipped(title, 46))
    return axes


def clipped(text: str, longest: int = LONGEST_LABEL) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def to_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    with drawing():
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
