"""Several scores of the same patients, set against each other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from featcache_stats.common.arrays import Flags, Floats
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
    arrays = {name: np.asarray(each, float) for name, each in scores.items()}
    values = {name: outcome.metric(each) for name, each in arrays.items()}

    def statistics(counts: Floats) -> Floats:
        return np.stack([outcome.weighted_metric(each, counts) for each in arrays.values()])

    drawn = dict(zip(arrays, resample(statistics, len(outcome), draws=draws, seed=seed), strict=True))
    order = sorted(values, key=lambda name: -np.nan_to_num(values[name], nan=-np.inf))
    base, factor = against or order[0], widening(external=external)
    return pd.DataFrame(
        {
            "score": name,
            **around(values[name], drawn[name], factor, outcome.metric_range).columns("value"),
            **around(values[name] - values[base], drawn[name] - drawn[base], factor).columns("difference"),
        }
        for name in order
    )


def delong(positive: Flags, first: Floats, second: Floats) -> tuple[float, float]:
    """The AUC of `first` less that of `second`, and DeLong's standard error of that difference."""

    def outranked(score: Floats, group: Flags) -> Floats:
        """For each member of the group, the share of the other group that it outranks."""
        return (rankdata(score)[group] - rankdata(score[group])) / (~group).sum()

    cases, controls = (outranked(first, group) - outranked(second, group) for group in (positive, ~positive))
    return float(cases.mean()), float(np.sqrt(cases.var(ddof=1) / len(cases) + controls.var(ddof=1) / len(controls)))
