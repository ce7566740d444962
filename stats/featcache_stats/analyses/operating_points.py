"""A score as a test with a threshold: whom it calls positive, and how often it is right.

`happened` says who has the outcome. For an event by a horizon, `weights` are the inverse probability of censoring
weights. A patient is called positive from the threshold up.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.common.errors import DataError
from featcache_stats.metrics import ratio
from featcache_stats.models.added_value import wilson
from featcache_stats.resampling import Interval, around, resample

_ROUNDING = 1e-9  # so that 19 of 20 meets a target of 0.95


@dataclass(frozen=True)
class Target:
    """The sensitivity or specificity that a threshold is picked to reach."""

    measure: Literal["sensitivity", "specificity"]
    value: float


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    threshold: float
    measures: pd.DataFrame  # measure, value, value_low, value_high
    confusion: pd.DataFrame  # observed, called_positive, called_negative; with weights, the numbers are estimates


@dataclass(frozen=True, eq=False)
class PrecisionRecall:
    curve: pd.DataFrame  # threshold, precision, recall
    average_precision: float
    prevalence: float  # the precision of chance


def at_threshold(
    happened: Flags, score: Floats, threshold: float, *, weights: Floats | None = None, widening: float = 1
) -> OperatingPoint:
    """Judge a threshold that was fixed without these patients' outcomes. The intervals are Wilson's."""
    weights = np.ones(len(score)) if weights is None else weights
    measures = {"threshold": Interval(threshold)} | _shares(happened, score >= threshold, weights, widening)
    return _operating_point(measures, happened, score, weights)


def at_target(
    happened: Flags,
    score: Floats,
    target: Target,
    *,
    weights: Floats | None = None,
    widening: float = 1,
    draws: int = 2000,
    seed: int = 0,
) -> OperatingPoint:
    """Pick the threshold that just reaches `target` in these patients, and judge it.

    Picking adds uncertainty, so each interval also spans that of bootstrap draws that pick their own threshold.
    """
    weights = np.ones(len(score)) if weights is None else weights
    levels, rank = np.unique(score, return_inverse=True)
    order = np.argsort(rank, kind="stable")
    starts = np.searchsorted(rank[order], np.arange(len(levels)))

    def picked(counts: Floats) -> Floats:
        """The threshold and the four measures, (5, draws)."""
        cases, controls = (
            np.add.reduceat((counts * weights * group)[:, order], starts, axis=1) for group in (happened, ~happened)
        )
        return _pick(levels, cases, controls, target)

    cohort = picked(np.ones((1, len(score))))[:, 0]
    if np.isnan(cohort[0]):
        raise DataError(
            f"--{target.measure} {target.value:g} is reached only by calling nobody positive, since the highest "
            "scores are those of negative patients; ask for less"
        )
    drawn = resample(picked, len(score), draws=draws, seed=seed)
    measures = {"threshold": around(cohort[0], drawn[0], widening, (levels[0], levels[-1]))}
    shares = _shares(happened, score >= cohort[0], weights, widening)
    for (name, fixed), values in zip(shares.items(), drawn[1:], strict=True):
        repicked = around(fixed.value, values, widening, (0, 1))
        measures[name] = Interval(fixed.value, np.fmin(fixed.low, repicked.low), np.fmax(fixed.high, repicked.high))
    return _operating_point(measures, happened, score, weights)


def precision_recall(happened: Flags, score: Floats, *, weights: Floats | None = None) -> PrecisionRecall:
    """The PPV and sensitivity at every threshold."""
    weights = np.ones(len(score)) if weights is None else weights
    known = weights > 0
    thresholds, rank = np.unique(score[known], return_inverse=True)
    cases, everyone = (np.bincount(rank, counted[known]) for counted in (weights * happened, weights))
    true_positive = cases[::-1].cumsum()[::-1]
    precision = true_positive / everyone[::-1].cumsum()[::-1]
    return PrecisionRecall(
        pd.DataFrame({"threshold": thresholds, "precision": precision, "recall": true_positive / cases.sum()}),
        float(np.average(precision, weights=cases)),
        float(np.average(happened, weights=weights)),
    )


def _pick(levels: Floats, cases: Floats, controls: Floats, target: Target) -> Floats:
    """`cases` and `controls` are the weight at each of the score's `levels`, (draws, levels)."""
    true_positive = np.cumsum(cases[:, ::-1], axis=1)[:, ::-1]
    false_positive = np.cumsum(controls[:, ::-1], axis=1)[:, ::-1]
    false_negative = true_positive[:, :1] - true_positive
    true_negative = false_positive[:, :1] - false_positive
    sensitivity = ratio(true_positive, true_positive[:, :1])
    specificity = ratio(true_negative, false_positive[:, :1])
    ppv = ratio(true_positive, true_positive + false_positive)
    npv = ratio(true_negative, true_negative + false_negative)
    if target.measure == "sensitivity":
        reached = sensitivity >= target.value - _ROUNDING
        place = reached.sum(axis=1) - 1
    else:
        reached = (specificity >= target.value - _ROUNDING) & (cases + controls > 0)
        place = reached.argmax(axis=1)
    draws = np.arange(len(cases))
    values = np.stack([levels[place], *(share[draws, place] for share in (sensitivity, specificity, ppv, npv))])
    return np.where(reached.any(axis=1), values, np.nan)


def _shares(happened: Flags, called: Flags, weights: Floats, widening: float) -> dict[str, Interval]:
    right = called == happened
    groups = {"sensitivity": happened, "specificity": ~happened, "PPV": called, "NPV": ~called}
    return {name: _weighted_share(right[group], weights[group], widening) for name, group in groups.items()}


def _weighted_share(right: Flags, weights: Floats, widening: float) -> Interval:
    """Unequal weights and cross-validation both count as fewer patients: Kish's effective number, over widening²."""
    if not weights.any():
        return Interval()
    share = float(np.average(right, weights=weights))
    patients = weights.sum() ** 2 / (weights**2).sum() / widening**2
    return wilson(share, patients)


def _operating_point(measures: dict[str, Interval], happened: Flags, score: Floats, weights: Floats) -> OperatingPoint:
    threshold = float(measures["threshold"].value)
    called = score >= threshold
    confusion = pd.DataFrame(
        {
            "observed": name,
            "called_positive": weights @ (group & called),
            "called_negative": weights @ (group & ~called),
        }
        for name, group in (("positive", happened), ("negative", ~happened))
    )
    table = pd.DataFrame({"measure": name} | interval.columns("value") for name, interval in measures.items())
    return OperatingPoint(threshold, table, confusion.convert_dtypes())
