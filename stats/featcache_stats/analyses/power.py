"""The smallest effect of a score that a cohort could have detected."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from featcache_stats.analyses.effects import as_effect, score_step
from featcache_stats.common.arrays import Floats
from featcache_stats.models.added_value import Rule
from featcache_stats.models.family import Family, Fit
from featcache_stats.resampling import ALPHA, Interval

POWER = 0.8


@dataclass(frozen=True)
class DetectableEffect:
    """For a standard deviation of the score, beside the covariates. NaN where the score only repeats them."""

    coefficient: float
    effect: float  # a hazard ratio, an odds ratio or a slope
    power: float


def smallest_detectable(
    family: Family, fit: Fit, score: Floats, rule: Rule, *, power: float = POWER
) -> DetectableEffect:
    """The effect that the test of `rule` finds with this `power`, by the normal approximation.

    It rests on the standard error of the score's coefficient in `fit`, so on the events and on how much of the
    score the covariates leave unexplained, and not on the effect that was observed.
    """
    critical = ndtri(1 - ALPHA if rule.one_sided else 1 - ALPHA / 2)
    coefficient = float((critical + ndtri(power)) * rule.widening * fit.errors[-1] * score_step(score))
    return DetectableEffect(coefficient, as_effect(family, Interval(coefficient, np.nan, np.nan)).value, power)
