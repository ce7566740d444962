"""Where a score stands among the development cohort's, allowing for the number of models that were averaged.

A patient of the cohort has the mean of the few models that tested them, and a new patient the mean of all, which varies
less. The mean of m models has the variance `shared + noise / m`, and both parts show in the models' scores of patients
whom they did not train on.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betainc, ndtr, ndtri

from featcache.mil.explain.scales import log_odds
from featcache_stats.common.arrays import Floats

GROUPS = ("low", "intermediate", "high")
_MOST_QUANTILES = 29
_PATIENTS_A_QUANTILE = 4  # fewer would let the scores be solved for
_NEAR_CERTAIN = 0.005
_LEAST_SHARED = 0.1  # of one model's variance; an estimate near 0 would stretch scores without bound


def coarse(value: float, spread: float) -> float:
    """Round down to between a hundredth and a thousandth of the `spread`, so that the value is no patient's own."""
    digits = 2 - int(np.floor(np.log10(spread))) if spread > 0 else 3
    return round(float(np.floor(value * 10.0**digits) / 10.0**digits), digits)


@dataclass(frozen=True, kw_only=True)
class ScoreDistribution:
    """The cohort's out-of-sample scores. `in_log_odds` holds for every field."""

    in_log_odds: bool
    mean: float
    quantiles: tuple[float, ...]  # at 1, 2, ... k out of k + 1
    models: float  # that were averaged for a patient of the cohort
    shared: float  # the share of one model's variance that all models have in common

    @classmethod
    def of(cls, pooled: Floats, by_model: pd.Series, *, models: float, probabilities: bool) -> Self:
        """`by_model` holds single models' scores, indexed by the patients, whom they did not train on."""
        # Models are averaged as probabilities, but near certainty a stretch of those would pass 0 or 1.
        in_log_odds = probabilities and bool(np.quantile(np.minimum(pooled, 1 - pooled), 0.1) < _NEAR_CERTAIN)
        transform = log_odds if in_log_odds else np.asarray
        values = np.sort(transform(pooled))
        thirds = np.clip((len(values) // _PATIENTS_A_QUANTILE + 1) // 3, 1, (_MOST_QUANTILES + 1) // 3)
        quantiles = _harrell_davis(values, _levels(3 * int(thirds) - 1))
        single = pd.Series(transform(by_model.to_numpy()), by_model.index)
        noise = single.groupby(level=0).var().mean()
        shared = 1 - noise / single.var() if noise > 0 else 1.0
        return cls(
            in_log_odds=in_log_odds,
            mean=float(values.mean()),
            quantiles=tuple(coarse(quantile, values.std()) for quantile in quantiles),
            models=models,
            shared=max(float(shared), _LEAST_SHARED),
        )

    def percentiles(self, scores: ArrayLike, models: ArrayLike) -> Floats:
        """From 0 to 100, for scores that are each the mean of that many `models`."""
        values = self._stretched(scores, np.sqrt(self._variance_ratio(models)))
        knots, which = np.unique(self.quantiles, return_inverse=True)
        normal = np.bincount(which, ndtri(_levels(len(self.quantiles)))) / np.bincount(which)
        if len(knots) == 1:
            return np.full(len(values), 50.0)
        beyond = values - np.clip(values, knots[0], knots[-1])  # the tails are taken to be normal
        return np.asarray(100 * ndtr(np.interp(values, knots, normal) + beyond * np.ptp(normal) / np.ptp(knots)))

    def equivalents(self, scores: ArrayLike, models: ArrayLike) -> Floats:
        """The cohort's scores that carry the same risk. Noise flattens a slope by the ratio of the variances."""
        return self._stretched(scores, self._variance_ratio(models))

    def _variance_ratio(self, models: ArrayLike) -> Floats:
        noise = 1 - self.shared
        return (self.shared + noise / self.models) / (self.shared + noise / np.asarray(models, float))

    def _stretched(self, scores: ArrayLike, factor: Floats) -> Floats:
        values = log_odds(scores) if self.in_log_odds else np.asarray(scores, float)
        return self.mean + factor * (values - self.mean)


def groups_of(percentiles: Floats) -> list[str]:
    """Name the third of the cohort that each percentile lies in."""
    return [GROUPS[third] for third in np.searchsorted([100 / 3, 200 / 3], percentiles)]


def _levels(count: int) -> Floats:
    return np.arange(1, count + 1) / (count + 1)


def _harrell_davis(ordered: Floats, levels: Floats) -> Floats:
    """Quantiles that are each a weighted mean of all the values."""
    size = len(ordered)
    shares = betainc((size + 1) * levels[:, None], (size + 1) * (1 - levels[:, None]), np.arange(size + 1) / size)
    return np.asarray(np.diff(shares) @ ordered)
