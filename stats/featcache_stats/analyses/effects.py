"""A coefficient as it is reported: a hazard ratio, an odds ratio or a slope."""

from dataclasses import astuple

import numpy as np
from scipy.special import stdtr

from featcache_stats.common.arrays import Floats
from featcache_stats.models.added_value import wald
from featcache_stats.models.family import Family, Fit
from featcache_stats.resampling import Interval


def as_effect(family: Family, coefficient: Interval) -> Interval:
    """The exponential, where that is a ratio."""
    with np.errstate(over="ignore"):
        return Interval(*np.exp(astuple(coefficient)).tolist()) if family.ratio_name else coefficient


def effect_of(family: Family, fit: Fit, column: int, *, step: float = 1, widening: float = 1) -> Interval:
    """The effect of `step` units of a column; NaN throughout where it has no finite estimate."""
    error = step * widening * fit.errors[column]
    return as_effect(family, wald(step * fit.coefficients[column], error, fit.degrees_of_freedom))


def wald_p(fit: Fit, column: int, *, widening: float = 1) -> float:
    """Two-sided, so it is below 0.05 exactly when the interval of `effect_of` excludes no effect."""
    return float(2 * stdtr(fit.degrees_of_freedom, -abs(fit.coefficients[column]) / (widening * fit.errors[column])))


def score_step(score: Floats) -> float:
    """A standard deviation, or one unit for the logarithms of several classes' probabilities."""
    return float(score.std(ddof=1)) if score.ndim == 1 else 1.0
