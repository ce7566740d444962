"""Cox's model: its baseline hazard, its risks with or without competing events, and the test of its assumption."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.metrics.incidence import cumulative_incidence
from featcache_stats.metrics.strata import strata_with
from featcache_stats.models.codes import COX, ESTIMATED
from featcache_stats.models.family import Cause, Family
from featcache_stats.models.problem import Problem

PATIENTS_AT_ONCE = 500  # bounds the memory of a (patients, event times) matrix
MOST_EVENT_TIMES = 1000  # beyond which neighbouring ones count as tied in a cumulative incidence
WIDEST_GAP = 40  # between log hazards. Beyond it the lower hazard is lost in rounding


class Cox(Family):
    """`response` is (n, 2): the time, and 1 for the event."""

    name = "Cox proportional-hazards regression (Efron's method for ties)"
    ratio_name = "hazard ratio"
    has_intercept = False

    @property
    def time(self) -> Floats:
        return self.response[:, 0]

    @property
    def event(self) -> Flags:
        return self.response[:, 1] == 1

    @property
    def events(self) -> float:
        return int(self.event.sum())

    @property
    def capacity(self) -> float:
        """The order of the events says more than whether they happened."""
        return 1.5 * self.events

    def centre(self, predictors: Floats) -> float:
        return float(np.median(predictors))

    def baseline(self, predictors: Floats) -> Floats:
        """Breslow's estimate: the event times, and the logarithm of the cumulative hazard at each."""
        order = np.argsort(self.time)
        times, deaths = np.unique(self.time[self.event], return_counts=True)
        log_at_risk = np.logaddexp.accumulate(predictors[order][::-1])[::-1][np.searchsorted(self.time[order], times)]
        return np.stack([times, np.logaddexp.accumulate(np.log(deaths) - log_at_risk)])

    def predict(self, causes: Sequence[Cause], times: Floats) -> tuple[Floats, Floats]:
        """The risk is the cumulative incidence of the first cause."""
        scores = causes[0][0]
        if len(causes) == 1:
            return scores, -np.expm1(-_cumulative_hazard(*causes[0], times))
        grid = np.unique(np.concatenate([baseline[0] for _, baseline in causes]))
        grid = grid[grid <= times.max(initial=0)]
        grid = np.union1d(grid[:: len(grid) // MOST_EVENT_TIMES + 1], times)
        risks = []
        for first in range(0, len(scores), PATIENTS_AT_ONCE):
            rows = slice(first, first + PATIENTS_AT_ONCE)
            hazards = [_cumulative_hazard(predictors[rows], baseline, grid) for predictors, baseline in causes]
            total = np.sum(hazards, axis=0)
            ended = np.diff(-np.expm1(-total), prepend=0)
            own_share = np.diff(hazards[0], prepend=0) / np.maximum(np.diff(total, prepend=0), 1e-300)
            risks.append((ended * own_share) @ (grid[:, None] <= times))
        return scores, np.concatenate(risks)

    def proportional_hazards(self, problem: Problem, terms: Sequence[Sequence[int]]) -> pd.DataFrame:
        """Grambsch and Therneau's score test for effects that change with Kaplan-Meier time, as in R's cox.zph."""
        kept = np.flatnonzero(problem.whole.status[0] == ESTIMATED)
        predictors = problem.predict(problem.whole)[0]
        just_before = np.nextafter(self.time, -np.inf)
        km_time = cumulative_incidence(self.time, self.event.astype(np.int64)).risk_at(just_before)
        km_time -= km_time[self.event].mean()
        score = np.zeros(len(kept))
        information = np.zeros((3, len(kept), len(kept)))  # weighted by 1, the KM time and its square
        event = self.event
        for rows in strata_with(event, self.strata):
            rows = rows[np.lexsort((~event[rows], self.time[rows]))]
            x = problem.standardised[np.ix_(rows, kept)]
            parts = _time_interaction(x, predictors[rows], self.time[rows], event[rows], km_time[rows])
            score += parts[0]
            information += parts[1]
        variance = information[2] - information[1] @ np.linalg.pinv(information[0]) @ information[1]
        lines = []
        for columns in terms:
            own = np.isin(kept, columns)
            statistic = score[own] @ np.linalg.pinv(variance[np.ix_(own, own)]) @ score[own] if own.any() else np.nan
            lines.append((statistic, own.sum(), chdtrc(own.sum(), statistic)))
        return pd.DataFrame(lines, columns=["chi_squared", "degrees_of_freedom", "p_value"])

    def problem_of(self, design: Floats) -> Problem:
        return Problem(COX, design, self.response[:, 1], time=self.time, strata=self.strata)


def _cumulative_hazard(predictors: Floats, baseline: Floats, times: Floats) -> Floats:
    log_hazard = np.r_[-np.inf, baseline[1]][np.searchsorted(baseline[0], times, side="right")]
    return np.exp(np.minimum(predictors[:, None] + log_hazard, 300))


def _time_interaction(
    x: Floats, predictors: Floats, time: Floats, event: Flags, km_time: Floats
) -> tuple[Floats, Floats]:
    """One stratum's score and information for x × Kaplan-Meier time. Rows are sorted by time, events first."""
    levels, place = np.unique(-predictors, return_inverse=True)
    below_highest = np.r_[0, np.minimum(np.diff(levels), WIDEST_GAP).cumsum()]  # so that an outlier underflows nobody
    risk = np.exp(-np.minimum(below_highest, 600))[place]
    deaths = np.flatnonzero(event)
    first = np.searchsorted(time, time[deaths])
    tied = np.bincount(first)[first]
    gone = (deaths - first) / tied  # Efron's share of the tied deaths that has left the risk set

    weighted = risk[:, None] * np.column_stack([np.ones(len(x)), x])
    later = np.vstack([weighted[::-1].cumsum(axis=0)[::-1], np.zeros(weighted.shape[1])])
    sums = (1 - gone[:, None]) * later[first] + gone[:, None] * later[first + tied]
    means = sums[:, 1:] / sums[:, :1]

    information = []
    for power in range(3):
        weight = km_time[deaths] ** power
        entering = np.bincount(first, (1 - gone) * weight / sums[:, 0], len(x) + 1)
        entering += np.bincount(first + tied, gone * weight / sums[:, 0], len(x) + 1)
        information.append((x.T * risk * entering.cumsum()[:-1]) @ x - (means.T * weight) @ means)
    return km_time[deaths] @ (x[deaths] - means), np.array(information)
