"""Patients grouped by each score and covariate: their curves over time and log-rank tests."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featcache_stats.common.pages import p_text
from featcache_stats.comparison.charts import Chart, GroupCurve, SurvivalChart
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.describe import short
from featcache_stats.comparison.reference import Spread
from featcache_stats.levels import sorted_levels
from featcache_stats.metrics.incidence import CENSORED, EVENT, cumulative_incidence, log_rank
from featcache_stats.models.terms import is_numeric
from featcache_stats.outcomes.time_axis import DAYS, FollowUp, TimeAxis

MOST_LEVELS = 7  # of a category, beside "all others"


@dataclass(frozen=True, eq=False)
class Grouping:
    """`groups` is an ordered categorical, over the patients who have the variable."""

    variable: str
    groups: pd.Series
    how: str
    cut_offs: tuple[float, float] = (np.nan, np.nan)


def groupings(cohort: Cohort) -> Iterator[Grouping]:
    for key, (name, values) in cohort.everything().items():
        stated = values.dropna()
        if stated.empty:
            continue
        if not is_numeric(stated):
            common = stated.where(stated.isin(stated.value_counts().index[:MOST_LEVELS]), "all others")
            yield Grouping(name, common.astype(pd.CategoricalDtype(sorted_levels(common))), "level")
        elif stated.nunique() <= 3:
            labels = stated.map("{:.12g}".format)
            yield Grouping(name, labels.astype(pd.CategoricalDtype(sorted_levels(labels))), "value")
        else:
            kept = cohort.reference.spreads.get(key) if cohort.reference else None
            low, high = (kept or Spread.of(stated)).tertiles
            labels = [f"≤ {short(low)}", f"> {short(low)} to {short(high)}", f"> {short(high)}"]
            thirds = pd.Categorical.from_codes(np.searchsorted([low, high], stated), labels).remove_unused_categories()
            how = "the development cohort's tertiles" if kept else "tertiles"
            yield Grouping(name, pd.Series(thirds, stated.index), how, (low, high))


def describe_groups(cohort: Cohort, axis: TimeAxis) -> tuple[pd.DataFrame, list[Chart]]:
    """The table of groups and a chart for each variable; nothing if the outcome has no times."""
    whole = cohort.outcome.follow_up
    lines = []
    charts: list[Chart] = []
    for grouping in groupings(cohort) if whole else ():
        outcome = cohort.outcome.among(grouping.groups.index)
        follow_up = outcome.follow_up
        assert whole is not None
        assert follow_up is not None
        event = follow_up.status == EVENT
        codes = grouping.groups.cat.codes.to_numpy(np.int64)
        p_value = log_rank(follow_up.time, event, codes, outcome.strata_codes)
        lines += [
            {
                "variable": grouping.variable,
                "group": level,
                "n": (codes == code).sum(),
                "events": event[codes == code].sum(),
            }
            | {"cut_off_low": grouping.cut_offs[0], "cut_off_high": grouping.cut_offs[1], "log_rank_p": p_value}
            for code, level in enumerate(grouping.groups.cat.categories)
        ]
        charts.append(_chart(grouping, follow_up, axis, p_value, as_incidence=whole.has_competing))
    return pd.DataFrame(lines), charts


def _chart(grouping: Grouping, follow_up: FollowUp, axis: TimeAxis, p_value: float, *, as_incidence: bool) -> Chart:
    time = follow_up.time
    x_label = (axis.unit or "").capitalize() or axis.column
    if axis.unit and time.max() * DAYS[axis.unit] > 3 * DAYS["years"]:
        time = time * DAYS[axis.unit] / DAYS["years"]
        x_label = "Years"
    curves = []
    for level in grouping.groups.cat.categories:
        member = (grouping.groups == level).to_numpy()
        incidence = cumulative_incidence(time[member], follow_up.status[member])
        censored = time[member & (follow_up.status == CENSORED)]
        risks = np.r_[0, incidence.risks], incidence.risk_at(censored)
        values, at_marks = (risk if as_incidence else 1 - risk for risk in risks)
        curves.append(GroupCurve(level, (np.r_[0, incidence.times], values), (censored, at_marks), time[member]))
    return SurvivalChart(
        f"{'cumulative incidence' if as_incidence else 'kaplan-meier'} {grouping.variable}",
        f"{grouping.variable}, by {grouping.how}.",
        grouping.variable,
        x_label,
        "Cumulative incidence" if as_incidence else "Share without the event",
        "" if np.isnan(p_value) else f"{'cause-specific ' * as_incidence}log-rank {p_text(p_value, 'p')}",
        curves,
    )
