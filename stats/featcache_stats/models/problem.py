"""A design and a response, laid out once for the compiled solver."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.deferred import deferred
from featcache_stats.models.codes import LINEAR, LOGISTIC, UNBOUNDED

if TYPE_CHECKING:
    from featcache_stats.models import newton
else:
    newton = deferred("featcache_stats.models.newton")

# Newton's last step squares these bounds on the log-likelihood's distance from its maximum.
COHORT_TOLERANCE = 1e-8
DRAW_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Solution:
    """Coefficients of the standardised design and their status (see `codes`), each (draws, columns)."""

    coefficients: Floats
    status: Floats


class Problem:
    """`design` is (rows, columns), with the intercept first for LINEAR and LOGISTIC. `owners` is each row's patient."""

    def __init__(
        self,
        kind: int,
        design: Floats,
        y: Floats,
        *,
        time: Floats | None = None,
        strata: Ints | None = None,
        owners: Ints | None = None,
    ) -> None:
        rows, columns = design.shape
        # Indicators stay as they are, so that a category that a draw lacks is exactly zero.
        indicator = ((design == 0) | (design == 1)).all(axis=0)
        centre = np.where(indicator, 0, np.median(design, axis=0))
        spread = (design - centre).std(axis=0)
        scale = np.where(indicator | (spread == 0), 1, spread)
        self.standardised = (design - centre) / scale
        self.to_original = np.diag(1 / scale)  # takes coefficients back to the units of `design`
        if kind in (LINEAR, LOGISTIC):
            self.to_original[0] -= centre / scale

        time = np.zeros(rows) if time is None else time
        strata = np.zeros(rows, np.int64) if strata is None else strata
        order = np.lexsort((-time, strata))
        runs = np.cumsum(np.r_[0, (np.diff(time[order]) != 0) | (np.diff(strata[order]) != 0)])
        self._kind = kind
        self._x = np.array(self.standardised.T, order="C")
        self._sorted = np.array(self._x[:, order], order="C"), y[order].astype(float), np.stack([strata[order], runs])
        self._owners = order if owners is None else owners[order]
        self._zero = np.zeros(columns)

    @cached_property
    def whole(self) -> Solution:
        """The fit to every patient, as one draw."""
        return self._solve(np.ones((1, self._owners.max() + 1)), self._zero, COHORT_TOLERANCE)

    def solve(self, counts: Floats) -> Solution:
        """Fit each row of `counts`, (draws, patients): how often each patient was drawn."""
        bounded = (self.whole.status != UNBOUNDED).all()  # else the cohort's fit is a poor start
        return self._solve(counts, self.whole.coefficients[0] if bounded else self._zero, DRAW_TOLERANCE)

    def predict(self, solution: Solution) -> Floats:
        """Linear predictors, (draws, rows)."""
        predicted = np.empty((len(solution.coefficients), self._x.shape[1]))
        newton.predict_draws(self._x, solution.coefficients, predicted)
        return predicted

    def evaluate(self, coefficients: Floats) -> tuple[float, Floats]:
        """The cohort's log-likelihood and information at these coefficients of the standardised design."""
        return newton.evaluate(self._kind, *self._sorted, coefficients)

    def _solve(self, counts: Floats, start: Floats, tolerance: float) -> Solution:
        out = np.empty((2, len(counts), len(start)))
        newton.fit_draws(self._kind, *self._sorted, counts.take(self._owners, axis=1), start, tolerance, out)
        return Solution(*out)
