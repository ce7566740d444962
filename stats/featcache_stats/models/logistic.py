"""Logistic regression: plain, and conditional on each stratum's number of positives."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from featcache_stats.common.arrays import Floats
from featcache_stats.common.deferred import deferred
from featcache_stats.models.codes import ALIASED, COX, LOGISTIC
from featcache_stats.models.family import Family, Fit, class_offsets, from_information
from featcache_stats.models.problem import Problem

if TYPE_CHECKING:
    from featcache_stats.models import conditional
else:
    conditional = deferred("featcache_stats.models.conditional")


class Logistic(Family):
    """`response` is (n,), with 1 for the positive class."""

    name = "logistic regression"
    ratio_name = "odds ratio"

    @property
    def events(self) -> float:
        """The patients of each stratum's rarer class."""
        strata = np.zeros(len(self.response), np.int64) if self.strata is None else self.strata
        return float(np.minimum(np.bincount(strata, self.response), np.bincount(strata, 1 - self.response)).sum())

    def baseline(self, predictors: Floats) -> Floats:
        return class_offsets(np.column_stack([np.zeros(len(predictors)), predictors]), self.response)[None, 1:]

    def _risks(self, scores: Floats) -> Floats:
        return expit(scores)[:, None]

    def problem_of(self, design: Floats) -> Problem:
        return Problem(LOGISTIC, design, self.response)


class ConditionalLogistic(Logistic):
    """For small strata, where an intercept for each would inflate the other coefficients.

    The cohort's model has the exact conditional likelihood. Bootstrap draws only rank patients, and use Efron's
    approximation, which is a Cox model with every time tied.
    """

    name = "conditional logistic regression"
    has_intercept = False

    def without_strata(self, coefficients: Floats, covariates: int, *, has_score: bool) -> Floats:
        return np.r_[0, coefficients]

    def fit(self, problem: Problem) -> Fit:
        assert self.strata is not None
        kept = problem.whole.status[0] != ALIASED
        coefficients = np.zeros(len(kept))
        information = np.zeros((len(kept), len(kept)))
        coefficients[kept], log_likelihood, information[np.ix_(kept, kept)] = conditional.maximise(
            problem.standardised[:, kept], self.response, self.strata, problem.whole.coefficients[0, kept]
        )
        return from_information(problem, coefficients, log_likelihood, information)

    def problem_of(self, design: Floats) -> Problem:
        return Problem(COX, design, self.response, strata=self.strata)
