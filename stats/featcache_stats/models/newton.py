"""Newton's method for many weightings of one data set: the compiled inner loop of the bootstrap.

Plain loops keep the first compilation short. Designs are (columns, rows), so that sums run along memory.
"""

import math

import numpy as np
from numba import njit

from featcache_stats.common.arrays import Floats, Ints

# Likelihoods. A choice among the rows of a stratum is a Cox model without Efron's correction.
LINEAR, LOGISTIC, COX, CHOICE = range(4)
# What became of a coefficient. An aliased one is set to 0; an unbounded one stays where the likelihood levelled off.
ESTIMATED, ALIASED, UNBOUNDED = range(3)

MAX_STEPS = 60
SINGULAR = 1e-10  # a pivot, as a share of its column's sum of squares
LARGEST_PREDICTOR = 300  # the square of its exponential must be finite
STILL_MOVING = 0.05  # a last step this long, in standard deviations, gained nothing: the maximum is at infinity

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_vectorised = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def fit_draws(
    kind: int, x: Floats, y: Floats, keys: Ints, weights: Floats, start: Floats, tolerance: float, out: Floats
) -> None:
    """Fit once for each row of `weights`, and write coefficients to `out[0]` and their fates to `out[1]`.

    For COX and CHOICE, rows are sorted by stratum and then by falling time; `keys` is (2, rows): the number of each
    row's stratum and of its run of tied times. Weights are whole numbers: how often each row was drawn.
    """
    p, n = x.shape
    drawn, drawn_keys = np.empty((p + 2, n)), np.empty((2, n), np.int64)
    rows, small = np.empty((4, n)), np.empty((p + 5, p))
    for draw in range(len(weights)):
        m = 0
        for i in range(n):
            for j in range(p):
                drawn[j, m] = x[j, i]
            drawn[p, m], drawn[p + 1, m] = y[i], weights[draw, i]
            drawn_keys[0, m], drawn_keys[1, m] = keys[0, i], keys[1, i]
            m += weights[draw, i] > 0
        for j in range(p):
            out[0, draw, j], out[1, draw, j] = start[j], ESTIMATED
        _maximise(kind, drawn, drawn_keys, m, tolerance, out[0, draw], out[1, draw], rows, small)


@_compiled
def predict_draws(x: Floats, coefficients: Floats, out: Floats) -> None:
    """Linear predictors. Unlike a BLAS product, this gives equal rows exactly equal values, so ties stay ties."""
    for draw in range(len(out)):
        _predict(x, coefficients[draw], x.shape[1], out[draw])


@_compiled
def _predict(x: Floats, beta: Floats, m: int, eta: Floats) -> None:
    for i in range(m):
        eta[i] = 0.0
    for j in range(len(beta)):
        coefficient = beta[j]
        for i in range(m):
            eta[i] += coefficient * x[j, i]


@_compiled
def _maximise(
    kind: int,
    data: Floats,
    keys: Ints,
    m: int,
    tolerance: float,
    beta: Floats,
    fate: Floats,
    rows: Floats,
    small: Floats,
) -> None:
    """`data` is the design, then y, then the weights. `rows` and `small` are scratch space."""
    p = len(beta)
    gradient, step, squares = small[p], small[p + 1], small[p + 2]
    best, first, length = -math.inf, True, 1.0
    for _ in range(MAX_STEPS):
        _predict(data, beta, m, rows[0])
        for j in range(p):
            for k in range(p):
                small[j, k] = 0.0
        value = _cox(kind, data, keys, m, rows, small) if kind >= COX else _glm(kind, data, m, rows)
        if not first and not value >= best:
            length /= 2
            for j in range(p):
                beta[j] -= length * step[j]
            continue
        _add_products(data, m, rows, small)
        gain = _solve(small, gradient, squares, step, fate, ALIASED if first else UNBOUNDED)
        restart = False
        for j in range(p):
            restart |= fate[j] == ALIASED and beta[j] != 0
        for j in range(p):
            beta[j] = 0.0 if restart else beta[j] + step[j]
            fate[j] = ESTIMATED if restart else fate[j]
        if not restart:
            best, first, length = value, False, 1.0
            if gain < tolerance or kind == LINEAR:
                break
    else:
        for j in range(p):  # back to the last point that was seen to be good
            beta[j] -= length * step[j]
    for j in range(p):
        if kind != LINEAR and abs(step[j]) > STILL_MOVING:
            fate[j] = UNBOUNDED


@_compiled
def _glm(kind: int, data: Floats, m: int, rows: Floats) -> float:
    """Turn `rows[0]`, the linear predictor, into each row's slope `rows[1]` and curvature `rows[2]`."""
    y, w, value, product = data[len(data) - 2], data[len(data) - 1], 0.0, 1.0
    for i in range(m):
        eta = rows[0, i]
        if kind == LINEAR:
            rows[1, i], rows[2, i] = w[i] * (y[i] - eta), w[i]
            continue
        odds = math.exp(-abs(eta))
        likelier = 1 / (1 + odds)
        rows[1, i] = w[i] * (y[i] - (likelier if eta > 0 else odds * likelier))
        rows[2, i] = w[i] * odds * likelier * likelier
        value += w[i] * (y[i] * eta - max(eta, 0.0))
        for _ in range(int(w[i])):  # one logarithm serves many rows
            product *= likelier
            if product < 1e-280:
                value, product = value + math.log(product), 1.0
    return value + math.log(product)


@_compiled
def _cox(kind: int, data: Floats, keys: Ints, m: int, rows: Floats, small: Floats) -> float:
    """As `_glm`, and start the information in `small` with the part that the means of the risk sets take away."""
    p = len(data) - 2
    y, w, eta, own, hazard, risk = data[p], data[p + 1], rows[0], rows[1], rows[2], rows[3]
    at_risk, dying = small[p + 3], small[p + 4]
    value, total, tied, deaths, first = 0.0, 0.0, 0.0, 0.0, 0
    for i in range(m):
        if i == 0 or keys[0, i] != keys[0, i - 1]:
            total = 0.0
            for j in range(p):
                at_risk[j], dying[j] = 0.0, 0.0
        if abs(eta[i]) > LARGEST_PREDICTOR:
            return -math.inf
        risk[i], hazard[i], own[i] = w[i] * math.exp(eta[i]), 0.0, 0.0
        total += risk[i]
        for j in range(p):
            at_risk[j] += risk[i] * data[j, i]
        if y[i] > 0:
            first = i if deaths == 0 else first
            value, tied, deaths = value + w[i] * eta[i], tied + risk[i], deaths + w[i]
            for j in range(p):
                dying[j] += risk[i] * data[j, i]
        if deaths > 0 and (i == m - 1 or keys[1, i] != keys[1, i + 1]):
            spared, a, b, c = 0.0, 0.0, 0.0, 0.0
            for death in range(int(deaths)):
                share = death / deaths if kind == COX else 0.0  # of the tied deaths, gone from the risk set
                inverse = 1 / (total - share * tied)
                value += math.log(inverse)
                hazard[i], spared = hazard[i] + inverse, spared + share * inverse
                a, b, c = a + inverse**2, b + share * inverse**2, c + (share * inverse) ** 2
            for j in range(p):
                for k in range(j + 1):
                    cross = at_risk[j] * dying[k] + dying[j] * at_risk[k]
                    small[j, k] -= a * at_risk[j] * at_risk[k] - b * cross + c * dying[j] * dying[k]
            for j in range(p):
                dying[j] = 0.0
            for each in range(first, i + 1):
                own[each] = spared * y[each]
            tied, deaths = 0.0, 0.0
    for i in range(m - 1, -1, -1):
        total = hazard[i] + (total if i < m - 1 and keys[0, i] == keys[0, i + 1] else 0.0)
        rows[2, i] = risk[i] * (total - own[i])
        rows[1, i] = w[i] * y[i] - rows[2, i]
    return value


@_vectorised
def _add_products(x: Floats, m: int, rows: Floats, small: Floats) -> None:
    """Add X'VX to the lower triangle of `small`; below it write the gradient and the diagonal of X'VX."""
    p = small.shape[1]
    for j in range(p):
        total = 0.0
        for i in range(m):
            total += rows[1, i] * x[j, i]
        small[p, j] = total
        for k in range(j + 1):
            total = 0.0
            for i in range(m):
                total += rows[2, i] * x[j, i] * x[k, i]
            small[j, k] += total
        small[p + 2, j] = total


@_compiled
def _solve(a: Floats, gradient: Floats, squares: Floats, step: Floats, fate: Floats, if_singular: int) -> float:
    """Solve for the step by LDL', holding still any column that earlier ones explain. Return twice the likely gain."""
    p, gain = len(step), 0.0
    for j in range(p):
        step[j] = gradient[j]
        for k in range(j):
            for i in range(j, p):
                a[i, j] -= a[i, k] * a[j, k] * a[k, k]
            step[j] -= a[j, k] * step[k]
        if fate[j] == ESTIMATED and not a[j, j] > SINGULAR * squares[j]:
            fate[j] = if_singular
        for i in range(j + 1, p):
            a[i, j] = a[i, j] / a[j, j] if fate[j] == ESTIMATED else 0.0
    for j in range(p - 1, -1, -1):
        step[j] = step[j] / a[j, j] if fate[j] == ESTIMATED else 0.0
        for i in range(j + 1, p):
            step[j] -= a[i, j] * step[i]
        gain += step[j] * gradient[j]
    return gain
