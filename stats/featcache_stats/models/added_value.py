"""The test of whether a score adds to a model."""

import math
from dataclasses import dataclass

from scipy.special import ndtr, ndtri

from featcache_stats.models.families import Fit
from featcache_stats.resampling import Interval

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))


def widening(*, external: bool) -> float:
    """The factor on a score's standard errors.

    In cross-validation each patient's outcome trains the other patients' scores, so every pair of patients enters a
    statistic twice. That can double its variance.
    """
    return 1.0 if external else math.sqrt(2)


def wald(estimate: float, error: float) -> Interval:
    """The 95% interval; NaN throughout where there is no standard error."""
    return Interval() if math.isnan(error) else Interval(estimate, estimate - Z * error, estimate + Z * error)


@dataclass(frozen=True)
class Evidence:
    likelihood_ratio: float
    coefficient: float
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

    def weigh(self, without: Fit, with_score: Fit) -> Evidence:
        ratio = max(0.0, 2 * (with_score.log_likelihood - without.log_likelihood))
        coefficient = float(with_score.coefficients[-1])
        return Evidence(
            ratio,
            coefficient,
            self.p_value(math.copysign(ratio**0.5, coefficient)),
            coefficient > 0 or not self.directed,
        )

    def p_value(self, z: float) -> float:
        """From the signed root of a likelihood ratio."""
        z /= widening(external=self.external)
        return float(ndtr(-z) if self.directed and not self.external else 2 * ndtr(-abs(z)))
