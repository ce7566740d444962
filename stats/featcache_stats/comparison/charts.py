"""What a figure shows, as data. `report.figures` draws each kind."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from featcache_stats.common.arrays import Floats
from featcache_stats.resampling import Interval

Limits = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Chart:
    name: str  # of its file
    caption: str


@dataclass(frozen=True, eq=False)
class Line:
    """A line without a label is left out of the legend."""

    x: Floats
    y: Floats
    label: str = ""
    style: Literal["curve", "points", "joined points", "guide", "dashed", "axis"] = "curve"
    bars: tuple[Floats, Floats] | None = None  # the ends of each point's interval
    band: tuple[Floats, Floats] | None = None  # the edges of a curve's interval
    value: str = ""  # shown after the label, and never cut short


@dataclass(frozen=True, eq=False)
class LineChart(Chart):
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    x_limits: Limits | None = None
    y_limits: Limits | None = None
    legend: Literal["upper left", "upper right", "lower right"] = "lower right"


@dataclass(frozen=True, eq=False)
class ForestChart(Chart):
    x_label: str
    labels: Sequence[str]
    intervals: Sequence[Interval]
    null: float = 0.0
    logarithmic: bool = False


@dataclass(frozen=True, eq=False)
class GroupCurve:
    label: str
    steps: tuple[Floats, Floats]  # times from 0, and the value from each on
    marks: tuple[Floats, Floats]  # where patients were censored
    times: Floats  # of all its patients, for the numbers at risk


@dataclass(frozen=True, eq=False)
class SurvivalChart(Chart):
    title: str
    x_label: str
    y_label: str
    test: str
    curves: Sequence[GroupCurve]


def by_file_name(charts: Iterable[Chart]) -> dict[str, Chart]:
    """Give each chart a safe and distinct name."""
    named: dict[str, Chart] = {}
    for chart in charts:
        stem = re.sub(r"[^a-z0-9]+", "-", chart.name.lower())[:60].strip("-")
        named[stem if stem not in named else f"{stem}_{len(named)}"] = chart
    return named
