"""Drawing each kind of chart as a matplotlib figure."""

from collections.abc import Mapping
from functools import singledispatch
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator

from featcache_stats.comparison.charts import MOST_BANDS, Chart, FlowChart, ForestChart, LineChart, SurvivalChart
from featcache_stats.comparison.report.canvas import (
    COLOURS,
    GREY,
    LINE,
    MARGIN,
    ONE_COLUMN,
    TWO_COLUMNS,
    Canvas,
    drawing,
    height_of,
    width_of,
    wrapped,
)

MOST_MARKS = 500  # of censored patients on one curve
PADDING = 0.07  # inches, inside a box
STYLES: dict[str, dict[str, Any]] = {
    "curve": {},
    "points": {"marker": "o", "linestyle": "", "markersize": 2.5, "alpha": 0.6},
    "joined points": {"marker": "o", "markersize": 3},
    "mark": {"marker": "o", "linestyle": "", "markersize": 5, "color": "black", "markerfacecolor": "white"},
    "guide": {"linestyle": ":", "color": GREY, "linewidth": 0.9},
    "dashed": {"linestyle": "--", "color": GREY},
    "axis": {"color": "black", "linewidth": 0.8},
}


def draw_all(charts: Mapping[str, Chart]) -> dict[str, Figure]:
    with drawing():
        return {name: _draw(chart).finished() for name, chart in charts.items()}


@singledispatch
def _draw(chart: Chart) -> Canvas:
    raise TypeError(f"no drawing is registered for a {type(chart).__name__}")


@_draw.register
def _lines(chart: LineChart) -> Canvas:
    canvas = Canvas(ONE_COLUMN)
    canvas.title(chart.title)
    left = 0.54 + height_of(wrapped(chart.y_label, 2.5))
    axes = canvas.axes(left, ONE_COLUMN - 0.2, 2.5)
    canvas.name_axes(axes, chart.x_label, chart.y_label, tick_width=0.42)
    colours = cycle(COLOURS)
    for line in chart.lines:
        style = STYLES[line.style].copy()
        if "color" not in style:
            style["color"] = next(colours)
        axes.plot(line.x, line.y, **style)
        if line.bars:
            axes.vlines(line.x, *line.bars, color=style["color"], linewidth=0.7, alpha=0.6)
        if line.band:
            across = line.x if line.band_x is None else line.band_x
            axes.fill_between(across, *line.band, color=style["color"], alpha=0.13, linewidth=0)
        if line.label:
            canvas.key(line.label, line.value, **style)
    axes.set(xlim=chart.x_limits, ylim=chart.y_limits)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return canvas


@_draw.register
def _forest(chart: ForestChart) -> Canvas:
    canvas = Canvas(TWO_COLUMNS)
    canvas.title(chart.title)
    labels = [wrapped(label, 2.5) for label in chart.labels]
    right = TWO_COLUMNS - MARGIN
    edges = {}
    for heading, cells in reversed(list(chart.columns.items())):
        edges[heading] = right
        canvas.write(right, canvas.depth, heading, ha="right", fontweight="bold")
        right -= 0.2 + max(1.15 * width_of(heading), *map(width_of, cells))
    canvas.depth += LINE
    heights = np.array([height_of(label) + 0.09 for label in labels])
    middles = canvas.depth + heights.cumsum() - heights / 2
    for row, (label, middle) in enumerate(zip(labels, middles, strict=True)):
        canvas.write(MARGIN, middle - height_of(label) / 2, label)
        for heading, cells in chart.columns.items():
            canvas.write(edges[heading], middle - LINE / 2, cells[row], ha="right")

    top = canvas.depth
    axes = canvas.axes(MARGIN + max(map(width_of, labels)) + 0.25, right, heights.sum() + 0.04)
    axes.set(ylim=(canvas.depth, top), yticks=[])
    axes.spines["left"].set_visible(False)
    values, lows, highs = np.array([[found.value, found.low, found.high] for found in chart.intervals]).T
    if chart.logarithmic:
        lows, highs = np.clip([lows, highs], 1e-6, 1e6)
    axes.axvline(chart.null, color=GREY, linewidth=0.8)
    axes.hlines(middles, lows, highs, color=COLOURS[0])
    axes.plot(values, middles, "s", color=COLOURS[0], markersize=4)
    _space_ticks(axes, logarithmic=chart.logarithmic)
    canvas.name_axes(axes, chart.x_label)
    return canvas


def _space_ticks(axes: Axes, *, logarithmic: bool) -> None:
    if not logarithmic:
        axes.locator_params("x", nbins=6, steps=[1, 2, 5, 10])
        return
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    steps = (1, 1.5, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 300 * low else (1,)
    axes.xaxis.set_major_locator(MaxNLocator(4) if high < 2 * low else LogLocator(subs=steps, numticks=6))
    axes.xaxis.set_major_formatter("{x:g}")  # the default writes mathematics, which the style does not parse
    axes.xaxis.set_minor_formatter("")


@_draw.register
def _survival(chart: SurvivalChart) -> Canvas:
    canvas = Canvas(ONE_COLUMN)
    canvas.title(chart.title)
    names = [wrapped(curve.label, 1.1) for curve in chart.curves]
    left = max(0.42 + height_of(wrapped(chart.y_label, 2)), MARGIN + 0.26 + max(map(width_of, names)))
    right = ONE_COLUMN - 0.2
    axes = canvas.axes(left, right, 2)
    last = max(curve.times.max() for curve in chart.curves) or 1
    top = max(curve.steps[1].max() for curve in chart.curves)
    widest = max(width_of(f"{number:,.0f}") for number in (last, *(len(curve.times) for curve in chart.curves)))
    bins = min(8, int((right - left) / (widest + 0.1)))
    ticks = [tick for tick in MaxNLocator(bins, steps=[1, 2, 3, 5, 10]).tick_values(0, last) if tick <= last]
    axes.set(xlim=(0, last), ylim=(0, min(1.02, max(0.05, 1.4 * top))), xticks=ticks)
    canvas.name_axes(axes, chart.x_label, chart.y_label)
    canvas.depth -= 0.06
    canvas.write(MARGIN, canvas.depth, "At risk", fontweight="bold")
    canvas.depth += LINE
    for curve, name in zip(chart.curves, names, strict=True):
        colour = COLOURS[curve.colour % len(COLOURS)]
        axes.step(*curve.steps, where="post", color=colour)
        if len(chart.curves) <= MOST_BANDS:
            axes.fill_between(curve.steps[0], *curve.band, step="post", color=colour, alpha=0.13, linewidth=0)
        if len(curve.marks[0]) <= MOST_MARKS:
            axes.plot(*curve.marks, "|", color=colour, markersize=3.5, markeredgewidth=0.5)
        canvas.write(MARGIN, canvas.depth, name)
        for tick in ticks:
            at_risk = f"{(curve.times >= tick).sum():,}"
            canvas.write(left + (right - left) * tick / last, canvas.depth, at_risk, ha="center")
        canvas.depth += height_of(name)
    canvas.depth += 0.08
    canvas.write(MARGIN, canvas.depth, chart.test)
    canvas.write(ONE_COLUMN - MARGIN, canvas.depth, "HR [95% CI]", ha="right", fontweight="bold")
    canvas.depth += LINE
    for curve in chart.curves:
        label = f"{curve.label} ({curve.span})" if curve.span else curve.label
        canvas.key(label, curve.hazard_ratio, color=COLOURS[curve.colour % len(COLOURS)])
    return canvas


@_draw.register
def _flow(chart: FlowChart) -> Canvas:
    canvas = Canvas(ONE_COLUMN if len(chart.cohorts) == 1 else TWO_COLUMNS)
    width = canvas.width / len(chart.cohorts)
    ends = []
    for index, steps in enumerate(chart.cohorts):
        left = index * width + MARGIN
        spine = left + 0.35
        canvas.depth = MARGIN
        last_stage = None
        for step in steps:
            if step.is_exclusion:
                top = canvas.depth
                _box(canvas, left + 0.7, width - 0.7 - 2 * MARGIN, step.lines, "white")
                _arrow(canvas, [spine, left + 0.7], [(top + canvas.depth) / 2] * 2)
            else:
                if last_stage is not None:
                    _arrow(canvas, [spine] * 2, [last_stage, canvas.depth])
                _box(canvas, left, width - 0.5, step.lines, "#eaf1f8")
                last_stage = canvas.depth
            canvas.depth += 0.2
        ends.append(canvas.depth - 0.2)
    canvas.depth = max(ends)
    return canvas


def _box(canvas: Canvas, left: float, width: float, lines: tuple[str, ...], fill: str) -> None:
    top = canvas.depth
    canvas.depth += PADDING
    for index, line in enumerate(lines):
        text = wrapped(line, (width - 2 * PADDING) / (1 if index else 1.15))
        canvas.write(left + PADDING, canvas.depth, text, fontweight="normal" if index else "bold")
        canvas.depth += height_of(text)
    canvas.depth += PADDING
    style: dict[str, Any] = {"facecolor": fill, "edgecolor": "black", "linewidth": 0.6, "transform": canvas.inches}
    canvas.figure.add_artist(Rectangle((left, -canvas.depth), width, canvas.depth - top, **style))


def _arrow(canvas: Canvas, xs: list[float], depths: list[float]) -> None:
    """It points down or to the right."""
    is_down = xs[0] == xs[1]
    xs = [xs[0], xs[1] - 0.035 * (not is_down)]
    depths = [depths[0], depths[1] - 0.035 * is_down]
    canvas.rule(xs, depths, color="black", linewidth=0.6, marker="v" if is_down else ">", markersize=3.5, markevery=[1])
