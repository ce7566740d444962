"""Drawing each kind of chart as a matplotlib figure."""

from collections.abc import Mapping
from functools import singledispatch
from itertools import cycle
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import offset_copy

from featcache_stats.comparison.charts import Chart, ForestChart, LineChart, SurvivalChart
from featcache_stats.comparison.report.canvas import CHARACTER, COLOURS, GREY, clipped, drawing, panel

MOST_MARKS = 500  # of censored patients on one curve
LINE = 0.17  # inches for a line of numbers at risk
STYLES: dict[str, dict[str, Any]] = {
    "curve": {},
    "points": {"marker": "o", "linestyle": "", "markersize": 3, "alpha": 0.6},
    "joined points": {"marker": "o", "markersize": 4},
    "guide": {"linestyle": ":", "color": GREY},
    "dashed": {"linestyle": "--", "color": GREY},
    "axis": {"color": "black", "linewidth": 0.8},
}


def draw_all(charts: Mapping[str, Chart]) -> dict[str, Figure]:
    with drawing():
        return {name: cast(Figure, _draw(chart).figure) for name, chart in charts.items()}


@singledispatch
def _draw(chart: Chart) -> Axes:
    raise TypeError(f"no drawing is registered for a {type(chart).__name__}")


@_draw.register
def _lines(chart: LineChart) -> Axes:
    axes = panel(chart.title, width=3.1, height=3.1)
    handles = []
    labels = []
    for line in chart.lines:
        (handle,) = axes.plot(line.x, line.y, **STYLES[line.style])
        if line.bars:
            axes.vlines(line.x, *line.bars, color=handle.get_color(), linewidth=0.8, alpha=0.6)
        if line.band:
            axes.fill_between(line.x, *line.band, color=handle.get_color(), alpha=0.15, linewidth=0)
        if line.label:
            handles.append(handle)
            labels.append(f"{clipped(line.label, 28)}: {line.value}" if line.value else clipped(line.label))
    axes.set(xlim=chart.x_limits, ylim=chart.y_limits, xlabel=clipped(chart.x_label), ylabel=clipped(chart.y_label))
    if handles:
        axes.legend(handles, labels, loc=chart.legend)
    return axes


@_draw.register
def _forest(chart: ForestChart) -> Axes:
    labels = [clipped(label) for label in chart.labels]
    places = range(len(labels))
    axes = panel("", width=5, height=0.15 + 0.32 * len(labels), left=0.3 + CHARACTER * max(map(len, labels)))
    axes.axvline(chart.null, color=GREY, linewidth=1)
    lows = [interval.low for interval in chart.intervals]
    axes.hlines(places, lows, [interval.high for interval in chart.intervals], color=COLOURS[0])
    axes.plot([interval.value for interval in chart.intervals], places, "s", color=COLOURS[0])
    axes.set_yticks(places, labels)
    axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel=chart.x_label)
    if chart.logarithmic:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        steps = (1, 1.5, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 1000 * low else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        axes.xaxis.set_major_formatter("{x:g}")  # the default writes mathematics, which the style does not parse
        axes.xaxis.set_minor_formatter("")
    return axes


@_draw.register
def _survival(chart: SurvivalChart) -> Axes:
    left = max(0.7, 0.4 + CHARACTER * max(len(clipped(curve.label, 24)) for curve in chart.curves))
    axes = panel(chart.title, width=4.7 - left, height=2.4, left=left, below=0.8 + LINE * len(chart.curves))
    last = max(curve.times.max() for curve in chart.curves) or 1
    top = max(curve.steps[1].max() for curve in chart.curves)
    ticks = [tick for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, last) if tick <= last]
    axes.set(xlim=(0, last), ylim=(0, min(1.02, max(0.05, 1.25 * top))), xticks=ticks)
    axes.set(xlabel=clipped(chart.x_label), ylabel=chart.y_label)
    axes.legend([], [], title=chart.test, loc="best", frameon=False)  # clear of the curves
    _write_line(axes, 0, "At risk", {}, "black")
    for place, (curve, colour) in enumerate(zip(chart.curves, cycle(COLOURS)), 1):
        axes.step(*curve.steps, where="post", color=colour, linewidth=1.5)
        if len(curve.marks[0]) <= MOST_MARKS:
            axes.plot(*curve.marks, "|", color=colour, markersize=4, markeredgewidth=0.6)
        at_risk = {tick: int((curve.times >= tick).sum()) for tick in ticks}
        _write_line(axes, place, clipped(curve.label, 24), at_risk, colour)
    return axes


def _write_line(axes: Axes, place: int, label: str, counts: dict[float, int], colour: str) -> None:
    down = -0.6 - LINE * place
    beside = offset_copy(axes.transAxes, axes.get_figure(root=True), x=-0.3, y=down)
    under = offset_copy(axes.get_xaxis_transform(), axes.get_figure(root=True), y=down)
    axes.text(0, 0, label, transform=beside, ha="right", color=colour, fontsize=8, fontweight="bold")
    for tick, count in counts.items():
        axes.text(tick, 0, str(count), transform=under, ha="center", fontsize=8)
