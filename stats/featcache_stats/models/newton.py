"""Newton's method for many weightings of one data set: the compiled inner loop of the bootstrap.

Plain loops keep the first compilation short. Designs are (columns, rows), so that sums run along memory.

The functions share two scratch arrays. `rows` has, for each row of the design, its linear predictor, the slope and the
curvature of the log-likelihood there, and two values of Cox's model. `small` has the information matrix, and below it
the gradient, the step, the columns' sums of squares, and two running sums of Cox's model.
"""

import math

import numpy as np
from numba import njit

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.models.codes import ALIASED, COX, ESTIMATED, LINEAR, UNBOUNDED

MAX_STEPS = 60
SINGULAR = 1e-10  # a pivot, as a share of its column's sum of squares
LARGEST_LOG_RISK = 100  # above the reference of a risk set; the square of its exponential must be finite
LONGEST_STEP = (
    5.0  # or the coefficient's own size. A longer step can overshoot to where the likelihood has no curvature
)
STILL_MOVING = 0.05  # a last step this long, in standard deviations, gained nothing: the maximum is at infinity

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_vectorised = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def fit_draws(
    kind: int, x: Floats, y: Floats, keys: Ints, weights: Floats, start: Floats, tolerance: float, out: Floats
) -> None:
    """Fit once for each row of `weights`, and write coefficients to `out[0]` and their status to `out[1]`.

    For COX and CHOICE, rows are sorted by stratum and then by falling time; `keys` is (2, rows): the number of each
    row's stratum and of its run of tied times. Weights are whole numbers: how often each row was drawn.
    """
    p, n = x.shape
    drawn = np.empty((p + 2, n))
    drawn_keys = np.empty((2, n), np.int64)
    rows = np.empty((5, n))
    small = np.empty((p + 5, p))
    for draw in range(len(weights)):
        m = 0
        for i in range(n):
            for j in range(p):
                drawn[j, m] = x[j, i]
            drawn[p, m] = y[i]
            drawn[p + 1, m] = weights[draw, i]
            drawn_keys[0, m] = keys[0, i]
            drawn_keys[1, m] = keys[1, i]
            m += weights[draw, i] > 0
        for j in range(p):
            out[0, draw, j] = start[j]
            out[1, draw, j] = ESTIMATED
        _maximise(kind, drawn, drawn_keys, m, tolerance, out[0, draw], out[1, draw], rows, small)


@_compiled
def predict_draws(x: Floats, coefficients: Floats, out: Floats) -> None:
    """Linear predictors. Unlike a BLAS product, this gives equal rows exactly equal values, so ties stay ties."""
    for draw in range(len(out)):
        _predict(x, coefficients[draw], x.shape[1], out[draw])


def evaluate(kind: int, x: Floats, y: Floats, keys: Ints, beta: Floats) -> tuple[float, Floats]:
    """The log-likelihood of all the rows at `beta` (0 for LINEAR), and the information matrix."""
    p, n = x.shape
    data = np.ascontiguousarray(np.vstack([x, y, np.ones(n)]))
    rows = np.empty((5, n))
    small = np.zeros((p + 5, p))
    _predict(data, beta, n, rows[0])
    value = _cox(kind, data, keys, n, rows, small) if kind >= COX else _glm(kind, data, n, rows)
    _add_products(data, n, rows, small)
    return value, np.tril(small[:p]) + np.tril(small[:p], -1).T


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
    status: Floats,
    rows: Floats,
    small: Floats,
) -> None:
    """`data` is the design, then y, then the weights. `rows` and `small` are scratch space."""
    p = len(beta)
    gradient = small[p]
    step = small[p + 1]
    squares = small[p + 2]
    best = -math.inf
    first = True
    length = 1.0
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
        gain = _solve(small, gradient, squares, step, status, ALIASED if first else UNBOUNDED)
        restart = False
        length = 1.0
        for j in range(p):
            restart |= status[j] == ALIASED and beta[j] != 0
            longest = max(LONGEST_STEP, abs(beta[j]))
            if kind != LINEAR and length * abs(step[j]) > longest:
                length = longest / abs(step[j])
        for j in range(p):
            beta[j] = 0.0 if restart else beta[j] + length * step[j]
            status[j] = ESTIMATED if restart else status[j]
        if not restart:
            best = value
            first = False
            if gain < tolerance or kind == LINEAR:
                break
    else:
        for j in range(p):  # back to the last point that was seen to be good
            beta[j] -= length * step[j]
    for j in range(p):
        if kind != LINEAR and abs(step[j]) > STILL_MOVING:
            status[j] = UNBOUNDED


@_compiled
def _glm(kind: int, data: Floats, m: int, rows: Floats) -> float:
    """Turn `rows[0]`, the linear predictor, into each row's slope `rows[1]` and curvature `rows[2]`."""
    y = data[len(data) - 2]
    w = data[len(data) - 1]
    value = 0.0
    product = 1.0
    for i in range(m):
        eta = rows[0, i]
        if kind == LINEAR:
            rows[1, i] = w[i] * (y[i] - eta)
            rows[2, i] = w[i]
            continue
        odds = math.exp(-abs(eta))
        likelier = 1 / (1 + odds)
        rows[1, i] = w[i] * (y[i] - (likelier if eta > 0 else odds * likelier))
        rows[2, i] = w[i] * odds * likelier * likelier
        value += w[i] * (y[i] * eta - max(eta, 0.0))
        if w[i] != int(w[i]):  # censoring weights
            value += (w[i] - int(w[i])) * math.log(likelier)
        for _ in range(int(w[i])):  # one logarithm serves many rows
            product *= likelier
            if product < 1e-280:
                value = value + math.log(product)
                product = 1.0
    return value + math.log(product)


@_compiled
def _cox(kind: int, data: Floats, keys: Ints, m: int, rows: Floats, small: Floats) -> float:
    """As `_glm`, and start the information in `small` with the part that the means of the risk sets take away.

    Risks are relative to a `reference` predictor, which rises when a far higher one joins the risk set. So an outlier
    can neither overflow the sums nor limit the coefficients.
    """
    p = len(data) - 2
    y = data[p]
    w = data[p + 1]
    eta = rows[0]
    own = rows[1]
    hazard = rows[2]
    risk = rows[3]
    carried = rows[4]  # the factor on the running sums as a row joins them: 0 in a new stratum, else nearly always 1
    at_risk = small[p + 3]
    dying = small[p + 4]
    value = 0.0
    total = 0.0
    tied = 0.0
    deaths = 0.0
    reference = 0.0
    first = 0
    for j in range(p):
        at_risk[j] = 0.0
        dying[j] = 0.0
    for i in range(m):
        carried[i] = 1.0
        new_stratum = i == 0 or keys[0, i] != keys[0, i - 1]
        if new_stratum or eta[i] > reference + LARGEST_LOG_RISK:
            carried[i] = 0.0 if new_stratum else math.exp(reference - eta[i])
            reference = eta[i]
            total = total * carried[i]
            tied = tied * carried[i]
            for j in range(p):
                at_risk[j] *= carried[i]
                dying[j] *= carried[i]
        risk[i] = w[i] * math.exp(eta[i] - reference)
        hazard[i] = 0.0
        own[i] = 0.0
        total += risk[i]
        for j in range(p):
            at_risk[j] += risk[i] * data[j, i]
        if y[i] > 0:
            first = i if deaths == 0 else first
            value = value + w[i] * eta[i]
            tied = tied + risk[i]
            deaths = deaths + w[i]
            for j in range(p):
                dying[j] += risk[i] * data[j, i]
        if deaths > 0 and (i == m - 1 or keys[1, i] != keys[1, i + 1]):
            spared = 0.0
            a = 0.0  # with b and c, the sums over the tied deaths of share⁰, share¹ and share² over the squared total
            b = 0.0
            c = 0.0
            for death in range(int(deaths)):
                share = death / deaths if kind == COX else 0.0  # of the tied deaths, gone from the risk set
                inverse = 1 / (total - share * tied)
                value += math.log(inverse) - reference
                hazard[i] = hazard[i] + inverse
                spared = spared + share * inverse
                a = a + inverse**2
                b = b + share * inverse**2
                c = c + (share * inverse) ** 2
            for j in range(p):
                for k in range(j + 1):
                    cross = at_risk[j] * dying[k] + dying[j] * at_risk[k]
                    small[j, k] -= a * at_risk[j] * at_risk[k] - b * cross + c * dying[j] * dying[k]
            for j in range(p):
                dying[j] = 0.0
            for row in range(i, first - 1, -1):
                own[row] = spared * y[row]
                spared = spared * carried[row]
            tied = 0.0
            deaths = 0.0
    for i in range(m - 1, -1, -1):
        total = hazard[i] + (total * carried[i + 1] if i < m - 1 else 0.0)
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
def _solve(a: Floats, gradient: Floats, squares: Floats, step: Floats, status: Floats, if_singular: int) -> float:
    """Solve for the step by LDL', holding still any column that earlier ones explain. Return twice the likely gain."""
    p = len(step)
    gain = 0.0
    for j in range(p):
        step[j] = gradient[j]
        for k in range(j):
            for i in range(j, p):
                a[i, j] -= a[i, k] * a[j, k] * a[k, k]
            step[j] -= a[j, k] * step[k]
        if status[j] == ESTIMATED and not a[j, j] > SINGULAR * squares[j]:
            status[j] = if_singular
        for i in range(j + 1, p):
            a[i, j] = a[i, j] / a[j, j] if status[j] == ESTIMATED else 0.0
    for j in range(p - 1, -1, -1):
        step[j] = step[j] / a[j, j] if status[j] == ESTIMATED else 0.0
        for i in range(j + 1, p):
            step[j] -= a[i, j] * step[i]
        gain += step[j] * gradient[j]
    return gain
