"""Measures of how well a score ranks patients. With `strata`, only pairs from one stratum count."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.common.deferred import deferred
from featcache_stats.metrics.averages import ratio
from featcache_stats.metrics.strata import strata_with

if TYPE_CHECKING:
    from featcache_stats.metrics import pairs
else:
    pairs = deferred("featcache_stats.metrics.pairs")

ROC_POINTS = 501  # of a curve that is averaged over strata


def concordance(rank: Ints, risk: Floats, cases: Floats, controls: Floats, strata: Ints | None = None) -> Floats:
    """The share of pairs in which a case that ranks before a control has more risk."""
    return ratio(*pairs.count_pairs(rank, risk, cases, controls, strata))


def survival_rank(time: Floats, event: Flags) -> Ints:
    """Count the event times that each patient outlived. One censored at the time of an event outlived it."""
    times = np.unique(time[event])
    return np.searchsorted(times, time, side="right") - event


def c_index(time: Floats, event: Flags, risk: Floats, weights: Floats, strata: Ints | None = None) -> Floats:
    """Harrell's C-index."""
    return concordance(survival_rank(time, event), risk, weights * event, weights, strata)


def auc(positive: Flags, score: Floats, weights: Floats, strata: Ints | None = None) -> Floats:
    """The area under the ROC curve."""
    return concordance((~positive).astype(np.int64), score, weights * positive, weights * ~positive, strata)


def macro_auc(label: Ints, scores: Floats, weights: Floats, strata: Ints | None = None) -> Floats:
    """The mean AUC of each class against the rest, for `scores` whose last axis is the class."""
    classes = range(scores.shape[-1])
    return np.mean([auc(label == index, scores[..., index], weights, strata) for index in classes], axis=0)


def roc_curve(positive: Flags, score: Floats, weights: Floats, strata: Ints | None = None) -> tuple[Floats, Floats]:
    """False and true positive rates. The strata's curves are averaged so that the area is that of `auc`."""
    if strata is None:
        place = np.unique(-score, return_inverse=True)[1]
        false, true = (np.r_[0, np.bincount(place, weights * group).cumsum()] for group in (~positive, positive))
        return ratio(false, false[-1]), ratio(true, true[-1])
    grid = np.linspace(0, 1, ROC_POINTS)
    total = np.zeros(ROC_POINTS)
    for rows in strata_with(positive, strata):
        if pair_weight := (weights[rows] @ positive[rows]) * (weights[rows] @ ~positive[rows]):
            total += pair_weight * np.interp(grid, *roc_curve(positive[rows], score[rows], weights[rows]))
    return np.r_[0, grid], np.r_[0, ratio(total, total[-1])]


def delong(positive: Flags, first: Floats, second: Floats) -> tuple[float, float]:
    """The AUC of `first` less that of `second`, and DeLong's standard error of that difference."""

    def placements(score: Floats, group: Flags) -> Floats:
        """For each member of the group, the share of the other group that it outranks."""
        ranks = pd.Series(score)
        return (ranks.rank()[group] - ranks[group].rank()).to_numpy() / (~group).sum()

    cases, controls = (placements(first, group) - placements(second, group) for group in (positive, ~positive))
    return float(cases.mean()), float(np.sqrt(cases.var(ddof=1) / len(cases) + controls.var(ddof=1) / len(controls)))
