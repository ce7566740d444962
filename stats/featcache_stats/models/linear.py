"""Least squares, with errors that hold when the outcome's spread differs between patients."""

import math

import numpy as np
from scipy.special import ndtri, stdtr

from featcache_stats.common.arrays import Floats
from featcache_stats.models.codes import ALIASED, LINEAR
from featcache_stats.models.family import Family, Fit
from featcache_stats.models.problem import Problem


class Linear(Family):
    """`response` is (n,)."""

    name = "linear regression"
    ratio_name = None
    test_name = "t-test with heteroscedasticity-consistent (HC3) errors"

    def fit(self, problem: Problem) -> Fit:
        status = problem.whole.status[0]
        x = problem.standardised[:, status != ALIASED]
        to_original = problem.to_original[:, status != ALIASED]
        inverse = np.linalg.pinv(x)
        coefficients = inverse @ self.response
        residuals = self.response - x @ coefficients
        patients = len(residuals)

        unexplained = np.maximum(1 - (x * inverse.T).sum(axis=1), 1e-9)  # 1 − leverage
        # HC3 divides by that twice. Once is exact for a stratum's intercept, and twice would halve the power in pairs.
        of_intercept = 0 if self.strata is None else 1 / np.bincount(self.strata)[self.strata]
        variances = residuals**2 / (unexplained * (unexplained + of_intercept))
        influence = to_original @ inverse
        spread = max(float(np.mean(residuals**2)), 1e-24 * float(self.response.var()), 1e-300)
        log_likelihood = -patients / 2 * (math.log(2 * math.pi * spread) + 1)
        covariance = (influence * variances) @ influence.T
        return Fit(to_original @ coefficients, covariance, status, log_likelihood, patients - x.shape[1])

    def signed_root(self, without: Fit, with_score: Fit, covariates: int) -> float:
        coefficient = with_score.coefficients[-1]
        error = with_score.errors[-1]
        if np.isnan(error) or with_score.degrees_of_freedom < 1 or with_score.log_likelihood <= without.log_likelihood:
            return 0.0
        tail = stdtr(with_score.degrees_of_freedom, -abs(coefficient) / max(error, 1e-100))
        return math.copysign(ndtri(max(tail, 1e-300)), coefficient)

    def baseline(self, predictors: Floats) -> Floats:
        return np.mean(self.response - predictors, keepdims=True)[None]

    def problem_of(self, design: Floats) -> Problem:
        return Problem(LINEAR, design, self.response)
