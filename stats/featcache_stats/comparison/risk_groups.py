"""Patients grouped by each score and covariate: their curves over time and log-rank tests."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.pages import p_text
from featcache_stats.comparison.charts import MOST_BANDS, Chart, GroupCurve, SurvivalChart
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.digits import estimate, told_apart
from featcache_stats.comparison.labels import THIRDS
from featcache_stats.comparison.reference import Spread
from featcache_stats.comparison.wording import capitalised, variable_label
from featcache_stats.levels import sorted_levels
from featcache_stats.metrics.incidence import CENSORED, EVENT, cumulative_incidence, log_rank
from featcache_stats.models.terms import is_numeric
from featcache_stats.outcomes.time_axis import DAYS, FollowUp, TimeAxis

MOST_STEPS = 1000  # of a curve
MOST_LEVELS = 7  # of a category, beside "all others"


@dataclass(frozen=True, eq=False)
class Grouping:
    """`groups` is an ordered categorical, over the patients who have the variable."""

    variable: str
    groups: pd.Series
    how: str
    cut_offs: tuple[float, float] = (np.nan, np.nan)
    thirds: Mapping[str, str] = field(default_factory=dict)  # "low", "intermediate" or "high", by the group

    def label(self, group: str, cohort: Cohort) -> str:
        third = self.thirds.get(group)
        return cohort.labels.level(self.variable, third or group, third and third.capitalize())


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
            lower, upper = told_apart(low, high)
            labels = [f"≤ {lower}", f"> {lower} to {upper}", f"> {upper}"]
            thirds = pd.Categorical.from_codes(np.searchsorted([low, high], stated), labels).remove_unused_categories()
            how = "the development cohort’s tertiles" if kept else "tertiles"
            yield Grouping(
                name, pd.Series(thirds, stated.index), how, (low, high), dict(zip(labels, THIRDS, strict=True))
            )


def group_labels(cohort: Cohort) -> dict[tuple[str, str], str]:
    """Name each group for a table, as in "Low (≤ 35)", by its variable and itself."""
    return {
        (grouping.variable, group): grouping.label(group, cohort) + f" ({group})" * (group in grouping.thirds)
        for grouping in (groupings(cohort) if cohort.outcome.follow_up else ())
        for group in grouping.groups.cat.categories
    }


def describe_groups(cohort: Cohort, axis: TimeAxis, ratios: pd.DataFrame) -> tuple[pd.DataFrame, list[Chart]]:
    """The table of groups, and each variable's chart with its hazard `ratios`; nothing for an outcome without times."""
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
        unadjusted = ratios[(ratios.variable == grouping.variable) & (ratios.covariates == "none")]
        charts.append(_chart(cohort, grouping, follow_up, axis, p_value, unadjusted))
    return pd.DataFrame(lines), charts


def _chart(
    cohort: Cohort, grouping: Grouping, follow_up: FollowUp, axis: TimeAxis, p_value: float, ratios: pd.DataFrame
) -> Chart:
    as_incidence = bool(cohort.outcome.follow_up and cohort.outcome.follow_up.has_competing)
    time = follow_up.time
    x_label = (axis.unit or "").capitalize() or cohort.labels.column(axis.column)
    if axis.unit and time.max() * DAYS[axis.unit] > 3 * DAYS["years"]:
        time = time * DAYS[axis.unit] / DAYS["years"]
        x_label = "Years"
    curves = []
    for place, line in enumerate(ratios.to_dict("records")):
        group = line["group"]
        third = grouping.thirds.get(group)
        member = (grouping.groups == group).to_numpy()
        times, censored, risks = _risks(time[member], follow_up.status[member])
        values, low, high, at_marks = (risk if as_incidence else 1 - risk for risk in risks)
        curves.append(
            GroupCurve(
                label=grouping.label(group, cohort),
                span=group if third else "",
                colour=THIRDS.index(third) if third else place,
                hazard_ratio="reference" if group == line["against"] else estimate(line, "hazard_ratio", 2),
                steps=(times, values),
                band=(low, high),
                marks=(censored, at_marks),
                times=time[member],
            )
        )
    name = variable_label(cohort, grouping.variable, is_last=True)
    y_label = capitalised(cohort.endpoint or "free of the event")
    if as_incidence:
        y_label = "Cumulative incidence" + (f" of {cohort.endpoint}" if cohort.endpoint else "")
    by = cohort.labels.phrase(grouping.variable) + f", cut at {grouping.how}" * bool(grouping.thirds)
    bands = "Bands are pointwise 95% intervals, and ticks" if len(curves) <= MOST_BANDS else "Ticks"
    kind = "cause-specific " * as_incidence
    adjusted = "stratified, but not otherwise adjusted" if cohort.outcome.stratum is not None else "unadjusted"
    score = cohort.score if grouping.variable == cohort.score.name else cohort.score_named(grouping.variable)
    if score and not score.rule.external:
        adjusted += "; only the ratios’ intervals allow for cross-validation"
    return SurvivalChart(
        f"{'cumulative incidence' if as_incidence else 'kaplan-meier'} {grouping.variable}",
        f"{y_label} by {by}. {bands} mark censored patients. The {kind}hazard ratios (HR) and test are {adjusted}.",
        capitalised(name),
        x_label,
        y_label,
        "" if np.isnan(p_value) else f"Log-rank {p_text(p_value, 'p')}",
        curves,
    )


def _risks(time: Floats, status: Ints) -> tuple[Floats, Floats, list[Floats]]:
    """The times of steps and of censoring; then the risk and its interval at the first, and the risk at the second."""
    incidence = cumulative_incidence(time, status)
    events = np.unique(time[status == EVENT])
    steps = np.r_[events[:: -(-len(events) // MOST_STEPS) or 1], time.max()]
    censored = time[status == CENSORED]
    intervals = np.array([(0, 0, 0), *(astuple(incidence.at(step)) for step in steps)])
    return np.r_[0, steps], censored, [*intervals.T, incidence.risk_at(censored)]
