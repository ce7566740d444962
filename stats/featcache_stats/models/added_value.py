"""The test of whether a score adds to a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from featcache_stats.common.arrays import Floats
from featcache_stats.models.family import Family, Fit
from featcache_stats.resampling import ALPHA, Interval, Z


def widening(*, external: bool) -> float:
    """The factor on a score's standard errors.

    In cross-validation each patient's outcome trains the other patients' scores, so every pair of patients enters a
    statistic twice. That can double its variance.
    """
    return 1.0 if external else math.sqrt(2)


def wald(estimate: float, error: float, degrees_of_freedom: float = math.inf) -> Interval:
    """The 95% interval; NaN throughout where there is no standard error."""
    half = error * (Z if math.isinf(degrees_of_freedom) else float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2)))
    return Interval() if math.isnan(half) else Interval(estimate, estimate - half, estimate + half)


def wilson(share: float, patients: float) -> Interval:
    """A share of patients with Wilson's 95% interval."""
    centre = share * patients + Z**2 / 2
    half = Z * math.sqrt(patients * share * (1 - share) + Z**2 / 4)
    low, high = ((centre + side) / (patients + Z**2) for side in (-half, half))
    return Interval(share, max(0.0, min(low, share)), min(1.0, max(high, share)))


@dataclass(frozen=True)
class Evidence:
    likelihood_ratio: float
    coefficient: float
    z: float  # standard normal if a fixed score adds nothing
    p_value: float
    as_claimed: bool  # the coefficient has the sign that the score claims, if it claims one

    @property
    def significant(self) -> bool:
        return self.p_value < ALPHA and self.as_claimed


@dataclass(frozen=True)
class Rule:
    """`external`: the score's model saw none of these patients. `directed`: a higher score claims a higher outcome."""

    external: bool
    directed: bool

    @property
    def widening(self) -> float:
        return widening(external=self.external)

    @property
    def one_sided(self) -> bool:
        return self.directed and not self.external

    def test(self, family: Family, covariates: Floats, score: Floats) -> Evidence:
        without, with_score = (family.fit(family.problem(covariates, added)) for added in (None, score))
        return self.weigh(family, without, with_score, covariates.shape[1])

    def weigh(self, family: Family, without: Fit, with_score: Fit, covariates: int) -> Evidence:
        """Test from the two fits, which share `covariates` columns of covariates."""
        ratio = max(0.0, 2 * (with_score.log_likelihood - without.log_likelihood))
        coefficient = float(with_score.coefficients[-1])
        z = family.signed_root(without, with_score, covariates)
        return Evidence(ratio, coefficient, z, self.p_value(z), coefficient > 0 or not self.directed)

    def p_value(self, z: float) -> float:
        z /= self.widening
        return float(ndtr(-z) if self.one_sided else 2 * ndtr(-abs(z)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
