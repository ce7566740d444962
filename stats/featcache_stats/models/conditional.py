"""The exact likelihood of conditional logistic regression, by Gail, Lubin and Rubinstein's recursion."""

import math

import numpy as np
from numba import njit

from featcache_stats.common.arrays import Floats, Ints

MAX_STEPS = 60
TOLERANCE = 1e-9  # of a step's likely gain in log-likelihood


def maximise(x: Floats, y: Ints, strata: Ints, start: Floats) -> tuple[Floats, float, Floats]:
    """Newton's method with step halving. Return the coefficients, the log-likelihood and the information."""
    # Swapping a stratum's classes and signs leaves its likelihood as it is, and the rarer class is cheaper to choose.
    swapped = (2 * np.bincount(strata, y) > np.bincount(strata))[strata]
    order = np.argsort(strata, kind="stable")
    x = np.ascontiguousarray(np.where(swapped[:, None], -x, x)[order])
    chosen = ((y == 1) != swapped)[order].astype(np.int64)
    bounds = np.r_[0, np.bincount(strata).cumsum()]

    def evaluate(beta: Floats) -> tuple[float, Floats, Floats]:
        mean = np.zeros(len(beta))
        information = np.zeros((len(beta), len(beta)))
        predictors = x @ beta
        log_total = _subset_moments(x, predictors, chosen, bounds, mean, information)
        return chosen @ predictors - log_total, chosen @ x - mean, information + np.tril(information, -1).T

    beta = start
    value, gradient, information = evaluate(beta)
    step = np.linalg.lstsq(information, gradient)[0]
    for _ in range(MAX_STEPS):
        gain = step @ gradient
        trial = evaluate(beta + step)
        if trial[0] >= value:
            beta = beta + step
            value, gradient, information = trial
            step = np.linalg.lstsq(information, gradient)[0]
        else:
            step = step / 2
        if gain < TOLERANCE:
            break
    return beta, value, information


@njit(cache=True, nogil=True, error_model="numpy")
def _subset_moments(x: Floats, eta: Floats, chosen: Ints, bounds: Ints, mean: Floats, covariance: Floats) -> float:
    """Weigh each subset of a stratum that is as large as the chosen one by the exponential of its sum of `eta`.

    Add up, over the strata, the mean and covariance (lower triangle) of a subset's sum of `x`, and return the sum of
    the logarithms of the total weights.
    """
    p = x.shape[1]
    result = 0.0
    gap = np.empty(p)
    for stratum in range(len(bounds) - 1):
        first = bounds[stratum]
        stop = bounds[stratum + 1]
        size = 0
        for row in range(first, stop):
            size += chosen[row]
        log_totals = np.zeros(size + 1)  # these three are of the subsets of each size among the rows so far
        means = np.zeros((size + 1, p))
        covariances = np.zeros((size + 1, p, p))
        for row in range(first, stop):
            for k in range(min(size, row - first + 1), max(0, size - (stop - row)), -1):
                including = log_totals[k - 1] + eta[row]
                excluding = log_totals[k] if k <= row - first else -math.inf
                log_totals[k] = max(including, excluding) + math.log1p(math.exp(-abs(including - excluding)))
                share = math.exp(including - log_totals[k])
                for i in range(p):
                    gap[i] = means[k - 1, i] + x[row, i] - means[k, i]
                    means[k, i] += share * gap[i]
                    for j in range(i + 1):
                        between = (1 - share) * gap[i] * gap[j]
                        covariances[k, i, j] += share * (covariances[k - 1, i, j] - covariances[k, i, j] + between)
        result += log_totals[size]
        for i in range(p):
            mean[i] += means[size, i]
            for j in range(i + 1):
                covariance[i, j] += covariances[size, i, j]
    return result
