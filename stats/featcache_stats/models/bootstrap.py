"""Refitting models in each bootstrap draw, for Jiang et al.'s out-of-bag table and for Harrell's optimism."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from featcache_stats.common.arrays import Floats
from featcache_stats.models.codes import ALIASED, UNBOUNDED
from featcache_stats.models.family import Family
from featcache_stats.models.problem import Problem
from featcache_stats.resampling import Interval, around, percentiles, resample


class WeightedMetric(Protocol):
    def __call__(self, scores: Floats, weights: Floats) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Refits:
    """The metric of each model in each draw, (models, draws). A count is of draws in which that befell any model."""

    apparent: Floats  # (models,): fitted to the whole cohort and scored on it
    out_of_bag: Floats  # scored on the patients left out
    in_draw: Floats  # on the patients drawn
    on_cohort: Floats  # on all the patients
    aliased: int  # a column was constant or a copy of others, and got the coefficient 0
    unbounded: int  # a coefficient ran off towards infinity, and ranked patients by its last value

    @property
    def undefined(self) -> int:
        """Those left out allowed no metric."""
        return int(np.isnan(self.out_of_bag).any(axis=0).sum())

    def corrected(self, contrast: Sequence[float], widening: float) -> Interval:
        """A weighted sum of the models' metrics less its mean optimism, with the in-draw percentiles shifted alike."""
        weights = np.array(contrast)[:, None]
        in_draw = (weights * self.in_draw).sum(axis=0)
        optimism = percentiles(in_draw - (weights * self.on_cohort).sum(axis=0)).value
        return around(float(weights[:, 0] @ self.apparent) - optimism, in_draw - optimism, widening)


def refit(
    family: Family, metric: WeightedMetric, models: Sequence[Problem | Floats], *, draws: int, seed: int
) -> Refits:
    """Score every model on the same draws. A model given as an array of scores is scored as it is."""
    patients = len(family.response)
    whole = [family.scores(model.predict(model.whole)) if isinstance(model, Problem) else model for model in models]
    apparent = np.array([metric(scores, np.ones((1, patients)))[0] for scores in whole])

    def statistics(counts: Floats) -> Floats:
        weights = np.stack([counts == 0, counts, np.ones_like(counts)])
        values = []
        troubles = np.zeros((2, len(counts)))
        for model in models:
            scores = model
            if isinstance(scores, Problem):
                solution = scores.solve(counts)
                troubles += [(solution.status == status).any(axis=1) for status in (ALIASED, UNBOUNDED)]
                scores = family.scores(scores.predict(solution))
            values.append(metric(scores, weights))
        return np.vstack([*values, troubles])

    results = resample(statistics, patients, draws=draws, seed=seed)
    aliased, unbounded = np.count_nonzero(results[-2:], axis=1).tolist()
    out_of_bag, in_draw, on_cohort = results[:-2].reshape(len(models), 3, draws).swapaxes(0, 1)
    return Refits(apparent, out_of_bag, in_draw, on_cohort, aliased, unbounded)
