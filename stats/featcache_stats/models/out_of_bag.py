"""Jiang et al.'s bootstrap: fit on the patients drawn, and score those left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcache_stats.common.arrays import Floats
from featcache_stats.models import codes
from featcache_stats.models.families import Family
from featcache_stats.models.problem import Problem
from featcache_stats.resampling import resample


@dataclass(frozen=True, eq=False)
class OutOfBag:
    """`values` is (models, draws). Each count is of draws in which that befell any of the models."""

    values: Floats
    aliased: int  # a column was constant or a copy of others, and got the coefficient 0
    unbounded: int  # a coefficient ran off towards infinity, and ranked patients by its last value
    undefined: int  # those left out allowed no metric, so the value is NaN


def out_of_bag(family: Family[Any], models: Sequence[Problem | Floats], *, draws: int, seed: int) -> OutOfBag:
    """Score every model on the same draws. A model given as an array of scores is scored as it is."""
    for model in models:
        if isinstance(model, Problem):
            _ = model.whole  # fitted once here, not once a thread

    def statistics(counts: Floats) -> Floats:
        left_out = (counts == 0).astype(float)
        values, troubles = [], np.zeros((2, len(counts)))
        for model in models:
            if isinstance(model, Problem):
                solution = model.solve(counts)
                troubles += [(solution.status == fate).any(axis=1) for fate in (codes.ALIASED, codes.UNBOUNDED)]
                values.append(family.metric(family.scores(model.predict(solution)), left_out))
            else:
                values.append(family.metric(model, left_out))
        return np.vstack([*values, troubles])

    results = resample(statistics, len(family.outcome), draws=draws, seed=seed)
    values, (aliased, unbounded) = results[:-2], np.count_nonzero(results[-2:], axis=1).tolist()
    return OutOfBag(values, aliased, unbounded, int(np.isnan(values).any(axis=0).sum()))
