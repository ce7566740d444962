"""What the regression models of all outcomes share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.models.codes import ALIASED, ESTIMATED
from featcache_stats.models.problem import Problem

SMALL_STRATA = 25  # patients on average, below which a stratum cannot support a baseline of its own
EVENTS_FOR_EACH_COEFFICIENT = 5  # below this, the likelihood ratio is corrected

Cause = tuple[Floats, Floats]  # one model's linear predictors, and its baseline


@dataclass(frozen=True, eq=False)
class Fit:
    """A model of the whole cohort, in the design's units. The score, if it is in the model, is the last column."""

    coefficients: Floats
    covariance: Floats
    status: Floats  # of each coefficient, as in `codes`
    log_likelihood: float
    degrees_of_freedom: float = math.inf  # of Student's t, for a coefficient over its standard error

    @property
    def errors(self) -> Floats:
        """Standard errors; NaN unless the coefficient was estimated."""
        return np.where(self.status == ESTIMATED, np.sqrt(np.abs(np.diag(self.covariance))), np.nan)


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """Models of one response. `strata` numbers each patient's stratum, within which patients are compared."""

    response: NDArray[Any]
    strata: Ints | None = None

    name: ClassVar[str]
    ratio_name: ClassVar[str | None]  # what the exponential of a coefficient is called, if it means anything
    test_name: ClassVar[str] = "likelihood-ratio test"
    has_intercept: ClassVar[bool] = True  # as the first column; then each stratum has one too

    @property
    def has_small_strata(self) -> bool:
        return self.strata is not None and are_small(self.strata)

    def problem(self, covariates: Floats, score: Floats | None = None) -> Problem:
        return self.problem_of(self.design(covariates, score))

    def design(self, covariates: Floats, score: Floats | None) -> Floats:
        """Columns: the intercept, the covariates, indicators of the strata, the score."""
        columns = [covariates]
        if self.has_intercept:
            columns.insert(0, np.ones(len(covariates)))
        if self.has_intercept and self.strata is not None:
            columns.append(np.eye(self.strata.max() + 1)[self.strata, 1:])
        return np.column_stack(columns if score is None else [*columns, score])

    def covariate_columns(self, count: int) -> dict[str, range]:
        """Where the design has `count` covariates, by the contrast that their coefficients describe."""
        return {"": range(self.has_intercept, count + self.has_intercept)}

    @property
    def intercept_column(self) -> int | None:
        return 0 if self.has_intercept else None

    def without_strata(self, coefficients: Floats, covariates: int, *, has_score: bool) -> Floats:
        """The coefficients as the unstratified design lays them out. With strata they then need a `baseline`."""
        stop = max(columns.stop for columns in self.covariate_columns(covariates).values())
        return np.r_[coefficients[:stop], coefficients[-1:] if has_score else []]

    def fit(self, problem: Problem) -> Fit:
        coefficients = problem.whole.coefficients[0]
        return from_information(problem, coefficients, *problem.evaluate(coefficients))

    def signed_root(self, without: Fit, with_score: Fit, covariates: int) -> float:
        """The test of the score's coefficient: standard normal if a fixed score adds nothing to the covariates."""
        ratio = max(0.0, 2 * (with_score.log_likelihood - without.log_likelihood))
        ratio *= self.small_sample_factor(with_score, covariates)
        return math.copysign(math.sqrt(ratio), with_score.coefficients[-1])

    def small_sample_factor(self, with_score: Fit, covariates: int) -> float:
        """A Bartlett-type factor on the likelihood ratio, which outgrows χ² when coefficients have few events."""
        columns = [column for columns in self.covariate_columns(covariates).values() for column in columns]
        coefficients = 1 + np.count_nonzero(with_score.status[columns] != ALIASED)
        if self.events >= EVENTS_FOR_EACH_COEFFICIENT * coefficients:
            return 1.0
        return max(0.0, 1 - coefficients / self.capacity) if self.capacity else 0.0

    @property
    def events(self) -> float:
        """The number of patients that limits how many coefficients can be estimated."""
        return math.inf

    @property
    def capacity(self) -> float:
        """The number of coefficients at which the model can fit any outcome, so that a test says nothing."""
        return self.events

    def proportional_hazards(self, problem: Problem, terms: Sequence[Sequence[int]]) -> pd.DataFrame | None:
        """For each group of columns: `chi_squared`, `degrees_of_freedom` and `p_value`. None without hazards."""
        return None

    def scores(self, predictors: Floats) -> Floats:
        """Turn linear predictors, (..., rows of the design), into scores of the outcome."""
        return predictors

    def centre(self, predictors: Floats) -> float:
        """What to take from linear predictors so that those of different fits are comparable."""
        return 0.0

    @abstractmethod
    def baseline(self, predictors: Floats) -> Floats:
        """What turns these patients' linear predictors into their level of risk, as a matrix."""

    def predict(self, causes: Sequence[Cause], times: Floats) -> tuple[Floats, Floats]:
        """Scores, and the probability of the event, (n, horizons), with no columns if the outcome has no event."""
        ((predictors, offsets),) = causes
        if offsets.size:
            predictors = (predictors.reshape(-1, offsets.size) + offsets).ravel()
        scores = self.scores(predictors)
        return scores, self._risks(scores)

    def _risks(self, scores: Floats) -> Floats:
        return np.empty((len(scores), 0))

    @abstractmethod
    def problem_of(self, design: Floats) -> Problem: ...


def are_small(strata: Ints) -> bool:
    count = len(np.unique(strata))
    return count > 1 and len(strata) < SMALL_STRATA * count


def from_information(problem: Problem, coefficients: Floats, log_likelihood: float, information: Floats) -> Fit:
    """The fit in the design's own units, from one of the standardised design."""
    status = problem.whole.status[0]
    kept = status != ALIASED
    to_original = problem.to_original[:, kept]
    covariance = to_original @ np.linalg.pinv(information[np.ix_(kept, kept)], hermitian=True) @ to_original.T
    return Fit(problem.to_original @ coefficients, covariance, status, float(log_likelihood))


def class_offsets(logits: Floats, labels: Ints) -> Floats:
    """What to add to (n, classes) logits so that each class is predicted as often as it is seen; half, if never."""
    seen = np.maximum(np.bincount(labels, minlength=logits.shape[1]), 0.5)
    seen *= len(labels) / seen.sum()
    offsets = np.zeros(logits.shape[1])
    for _ in range(500):  # iterative proportional fitting
        step = np.log(seen / np.maximum(softmax(logits + offsets, axis=1).sum(axis=0), 1e-300))
        offsets += step
        if np.abs(step).max() < 1e-8:
            break
    return offsets - offsets[0]
