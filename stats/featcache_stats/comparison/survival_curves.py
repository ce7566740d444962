"""Kaplan-Meier curves by the groups of each score and covariate, with numbers at risk and log-rank tests."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from featcache_stats.coding import sorted_levels
from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.common.pages import p_text
from featcache_stats.comparison.canvas import CHARACTER, COLOURS, Picture, clipped, finished, panel
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.describe import short
from featcache_stats.comparison.horizons import DAYS, Clock
from featcache_stats.comparison.reference import Reference, Spread
from featcache_stats.models.terms import is_numeric
from featcache_stats.outcomes import Survival

MOST_MARKS = 500  # of censored patients on one curve
LINE = 0.17  # inches for a line of numbers at risk


@dataclass(frozen=True, eq=False)
class Grouping:
    """`groups` is an ordered categorical, over the patients who have the variable."""

    variable: str
    groups: pd.Series
    how: str
    cut_offs: tuple[float, float] = (np.nan, np.nan)


def groupings(cohort: Cohort, reference: Reference | None) -> Iterator[Grouping]:
    for key, (name, values) in cohort.everything().items():
        stated = values.dropna()
        if stated.empty:
            continue
        if not is_numeric(stated):
            common = stated.where(stated.isin(stated.value_counts().index[: len(COLOURS) - 1]), "all others")
            yield Grouping(name, common.astype(pd.CategoricalDtype(sorted_levels(common))), "level")
        elif stated.nunique() <= 3:
            labels = stated.map("{:.12g}".format)
            yield Grouping(name, labels.astype(pd.CategoricalDtype(sorted_levels(labels))), "value")
        else:
            kept = reference.spreads.get(key) if reference else None
            low, high = (kept or Spread.of(stated)).tertiles
            labels = [f"≤ {short(low)}", f"> {short(low)} to {short(high)}", f"> {short(high)}"]
            thirds = pd.Categorical.from_codes(np.searchsorted([low, high], stated), labels).remove_unused_categories()
            how = "the development cohort's tertiles" if kept else "tertiles"
            yield Grouping(name, pd.Series(thirds, stated.index), how, (low, high))


def kaplan_meier(grouping: Grouping, survival: Survival, clock: Clock) -> tuple[Picture, list[dict[str, object]]]:
    """The figure, and its lines of the table of groups."""
    outcome, groups = survival.among(grouping.groups.index), grouping.groups
    in_years = clock.unit is not None and outcome.time.max() * DAYS[clock.unit] > 3 * DAYS["years"]
    time = outcome.time * DAYS[clock.unit] / DAYS["years"] if clock.unit and in_years else outcome.time
    levels = list(groups.cat.categories)
    p_value = multivariate_logrank_test(time, groups.cat.codes, outcome.event).p_value if len(levels) > 1 else np.nan

    left = max(0.7, 0.4 + CHARACTER * max(len(clipped(level, 24)) for level in levels))
    axes = panel(grouping.variable, width=4.7 - left, height=2.4, left=left, below=0.8 + LINE * len(levels))
    last = time.max() or 1
    ticks = [each for each in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, last) if each <= last]
    axes.set(xlim=(0, last), ylim=(0, 1.02), xticks=ticks, ylabel="Share without the event")
    axes.set_xlabel("Years" if in_years else (clock.unit or "").capitalize() or clipped(str(outcome.options.time)))
    axes.legend([], [], title=f"log-rank {p_text(p_value, 'p')}", loc="best", frameon=False)  # clear of the curves
    _write_line(axes, 0, "At risk", {}, "black")
    lines: list[dict[str, object]] = []
    for place, (level, colour) in enumerate(zip(levels, COLOURS, strict=False), 1):
        member = (groups == level).to_numpy()
        _draw_curve(axes, time[member], outcome.event[member], colour)
        _write_line(axes, place, clipped(level, 24), {tick: (time[member] >= tick).sum() for tick in ticks}, colour)
        lines.append(
            {"variable": grouping.variable, "group": level, "n": member.sum(), "events": outcome.event[member].sum()}
            | {"cut_off_low": grouping.cut_offs[0], "cut_off_high": grouping.cut_offs[1], "log_rank_p": p_value}
        )
    return finished(axes, f"kaplan-meier {grouping.variable}", f"{grouping.variable}, by {grouping.how}."), lines


def _draw_curve(axes: Axes, time: Floats, event: Flags, colour: str) -> None:
    curve = KaplanMeierFitter().fit(time, event).survival_function_.iloc[:, 0]
    axes.step(np.r_[0, curve.index], np.r_[1, curve], where="post", color=colour, linewidth=1.5)
    if len(censored := time[~event]) <= MOST_MARKS:
        axes.plot(censored, curve[censored], "|", color=colour, markersize=4, markeredgewidth=0.6)


def _write_line(axes: Axes, place: int, label: str, counts: dict[float, int], colour: str) -> None:
    down = -0.6 - LINE * place
    beside = offset_copy(axes.transAxes, axes.get_figure(root=True), x=-0.3, y=down)
    under = offset_copy(axes.get_xaxis_transform(), axes.get_figure(root=True), y=down)
    axes.text(0, 0, label, transform=beside, ha="right", color=colour, fontsize=8, fontweight="bold")
    for tick, count in counts.items():
        axes.text(tick, 0, str(count), transform=under, ha="center", fontsize=8)
