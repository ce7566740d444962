"""Measures of a score, as plain functions over arrays.

Most take the patients' weights, (..., draws, n), and return one value a draw, NaN where it is undefined.
"""

from featcache_stats.metrics.averages import class_metrics, mean, r_squared, ratio
from featcache_stats.metrics.discrimination import auc, c_index, concordance, delong, macro_auc, survival_rank

__all__ = [
    "auc",
    "c_index",
    "class_metrics",
    "concordance",
    "delong",
    "macro_auc",
    "mean",
    "r_squared",
    "ratio",
    "survival_rank",
]
