"""The risk of an event over time, without a model: cumulative incidence, censoring weights and the log-rank test."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.metrics.strata import strata_with
from featcache_stats.resampling import Interval, Z

CENSORED, EVENT, COMPETING = range(3)  # the codes of a status


@dataclass(frozen=True, eq=False)
class Incidence:
    """A step function from time 0: the risk of the event by each of `times`, and its standard error."""

    times: Floats
    risks: Floats
    errors: Floats

    def risk_at(self, times: Floats) -> Floats:
        return np.r_[0, self.risks][np.searchsorted(self.times, times, side="right")]

    def at(self, time: float) -> Interval:
        """The risk, with a 95% interval on the log-log scale of its complement."""
        step = np.searchsorted(self.times, time, side="right")
        risk = float(np.r_[0, self.risks][step])
        if not 0 < risk < 1 - 1e-12:
            return Interval(risk, risk, risk)
        spread = Z * self.errors[step - 1] / ((1 - risk) * -np.log1p(-risk))
        return Interval(risk, *(1 - (1 - risk) ** np.exp([-spread, spread])).tolist())


def cumulative_incidence(time: Floats, status: Ints) -> Incidence:
    """Aalen and Johansen's estimate. Without competing events it is 1 − Kaplan-Meier, with Greenwood's errors."""
    times, place = np.unique(time, return_inverse=True)
    at_risk = len(time) - np.r_[0, np.bincount(place).cumsum()[:-1]]
    events, endings = (np.bincount(place, group) for group in (status == EVENT, status != CENSORED))
    free_before = np.r_[1, np.cumprod(1 - endings / at_risk)[:-1]]
    risks = np.cumsum(free_before * events / at_risk)

    # The delta method, with the sums over earlier times of (risk now − risk then)² and of its cross term expanded.
    greenwood = endings / (at_risk * np.maximum(at_risk - endings, 1))
    cross = free_before * events / at_risk**2
    variance = (
        risks**2 * greenwood.cumsum()
        - 2 * risks * (greenwood * risks + cross).cumsum()
        + (greenwood * risks**2 + 2 * cross * risks + cross * free_before * (1 - events / at_risk)).cumsum()
    )
    return Incidence(times, risks, np.sqrt(np.maximum(variance, 0)))


def still_followed(time: Floats, status: Ints, times: Floats, *, before: bool = False) -> Floats:
    """The Kaplan-Meier chance of being uncensored at `times`, or just `before`. In a tie, events come first."""
    lost_at, lost = np.unique(time[status == CENSORED], return_counts=True)
    later = len(time) - np.searchsorted(np.sort(time), lost_at, side="right")
    curve = np.r_[1, np.cumprod(later / (later + lost))]
    return curve[np.searchsorted(lost_at, times, side="left" if before else "right")]


def censoring_weights(time: Floats, status: Ints, horizon: float) -> Floats:
    """Inverse probability of censoring weights at `horizon`: 0 for a patient who was lost before it."""
    ended = (status != CENSORED) & (time <= horizon)
    known = ended | (time > horizon)
    followed = np.where(
        ended, still_followed(time, status, time, before=True), still_followed(time, status, np.array(horizon))
    )
    return known / np.where(known, followed, 1)


def log_rank(time: Floats, event: Flags, groups: Ints, strata: Ints | None = None) -> float:
    """The p-value of the test that the groups, numbered from 0, have one hazard of the event."""
    members = np.eye(groups.max() + 1)[groups]
    excess = np.zeros(members.shape[1])
    variance = np.zeros((len(excess), len(excess)))
    for rows in strata_with(event, strata):
        rows = rows[np.argsort(time[rows])]
        times, deaths = np.unique(time[rows][event[rows]], return_counts=True)
        at_risk = members[rows][::-1].cumsum(axis=0)[::-1][np.searchsorted(time[rows], times)]
        total = at_risk.sum(axis=1)
        shares = at_risk / total[:, None]
        weights = deaths * (total - deaths) / np.maximum(total - 1, 1)
        excess += event[rows] @ members[rows] - deaths @ shares
        variance += np.diag(weights @ shares) - (shares.T * weights) @ shares
    freedom = np.linalg.matrix_rank(variance, tol=1e-9)
    return float(chdtrc(freedom, excess @ np.linalg.pinv(variance, 1e-9) @ excess)) if freedom else np.nan
