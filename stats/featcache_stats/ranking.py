"""Several scores of the same patients, set against each other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from featcache_stats.common.arrays import Floats
from featcache_stats.models.added_value import widening
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import around, resample


def rank_scores(
    outcome: Outcome,
    scores: Mapping[str, ArrayLike],
    *,
    against: str | None = None,
    external: bool = False,
    draws: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """Give each score's metric and its difference from the best score's (or from `against`), best first.

    Each score has a value for each of the outcome's patients, in their order. The columns are `score`, and `value` and
    `difference` with their `_low` and `_high`: paired 95% bootstrap intervals, widened unless `external`.
    """
    arrays = {name: np.asarray(score, float) for name, score in scores.items()}
    values = {name: outcome.metric(score) for name, score in arrays.items()}

    def statistics(counts: Floats) -> Floats:
        return np.stack([outcome.weighted_metric(score, counts) for score in arrays.values()])

    drawn = dict(zip(arrays, resample(statistics, len(outcome), draws=draws, seed=seed), strict=True))
    order = sorted(values, key=lambda name: -np.nan_to_num(values[name], nan=-np.inf))
    base = against or order[0]
    factor = widening(external=external)
    return pd.DataFrame(
        {
            "score": name,
            **around(values[name], drawn[name], factor, outcome.metric_range).columns("value"),
            **around(values[name] - values[base], drawn[name] - drawn[base], factor).columns("difference"),
        }
        for name in order
    )
