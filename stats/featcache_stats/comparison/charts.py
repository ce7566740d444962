"""What a figure shows, as data. `report.figures` draws each kind."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from featcache_stats.common.arrays import Floats
from featcache_stats.resampling import Interval

Limits = tuple[float, float]
MOST_BANDS = 4  # in a survival chart; more would hide the curves


@dataclass(frozen=True, eq=False)
class Chart:
    name: str  # of its file
    caption: str
    title: str


@dataclass(frozen=True, eq=False)
class Line:
    """A line without a label is left out of the legend."""

    x: Floats
    y: Floats
    label: str = ""
    style: Literal["curve", "points", "joined points", "mark", "guide", "dashed", "axis"] = "curve"
    bars: tuple[Floats, Floats] | None = None  # the ends of each point's interval
    band: tuple[Floats, Floats] | None = None  # the edges of a curve's interval
    value: str = ""  # shown after the label
    band_x: Floats | None = None  # where the band is given, if not at `x`


DIAGONAL = Line(np.array([0.0, 1]), np.array([0.0, 1]), style="guide")


@dataclass(frozen=True, eq=False)
class LineChart(Chart):
    x_label: str
    y_label: str
    lines: Sequence[Line]
    x_limits: Limits | None = None
    y_limits: Limits | None = None


@dataclass(frozen=True, eq=False)
class ForestChart(Chart):
    x_label: str
    labels: Sequence[str]
    intervals: Sequence[Interval]
    columns: Mapping[str, Sequence[str]]  # of text beside the plot, by heading
    null: float = 0.0
    logarithmic: bool = False


@dataclass(frozen=True, eq=False)
class GroupCurve:
    label: str
    span: str  # the values that it covers, where its label does not say
    colour: int
    hazard_ratio: str
    steps: tuple[Floats, Floats]  # times from 0, and the value from each on
    band: tuple[Floats, Floats]  # at the times of the steps
    marks: tuple[Floats, Floats]  # where patients were censored
    times: Floats  # of all its patients, for the numbers at risk


@dataclass(frozen=True, eq=False)
class SurvivalChart(Chart):
    x_label: str
    y_label: str
    test: str
    curves: Sequence[GroupCurve]


@dataclass(frozen=True)
class FlowStep:
    lines: tuple[str, ...]  # the first is its heading
    is_exclusion: bool = False


@dataclass(frozen=True, eq=False)
class FlowChart(Chart):
    cohorts: Sequence[Sequence[FlowStep]]  # side by side


def by_file_name(charts: Iterable[Chart]) -> dict[str, Chart]:
    """Give each chart a safe and distinct name."""
    named: dict[str, Chart] = {}
    for chart in charts:
        stem = re.sub(r"[^a-z0-9]+", "-", chart.name.lower())[:60].strip("-")
        named[stem if stem not in named else f"{stem}_{len(named)}"] = chart
    return named
