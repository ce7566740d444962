"""The regression model that suits each kind of outcome.

The compiled solver finds the maximum and the columns that cannot be estimated. A library then fits the cohort's model
from there, and its coefficients, covariance and likelihood are the ones reported.
"""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from statsmodels.base.model import LikelihoodModel

from featcache_stats import metrics
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.models import codes
from featcache_stats.models.problem import Problem
from featcache_stats.outcomes import Binary, Classes, Numeric, Outcome, Survival

T = TypeVar("T", bound=Outcome)

SMALLEST_PROBABILITY = 1e-6
EXTREME_RANGE = 100  # of a linear predictor


@dataclass(frozen=True, eq=False)
class Fit:
    """A model of the whole cohort, in the design's units. The score, if it is in the model, is the last column."""

    coefficients: Floats
    errors: Floats  # standard errors; NaN unless the fate is ESTIMATED
    fates: Floats
    log_likelihood: float
    hazards_p: Floats  # of the test of proportional hazards, where it was made


@dataclass(frozen=True, eq=False)
class _LibraryFit:
    coefficients: Floats
    covariance: Floats
    log_likelihood: float
    hazards_p: Floats | float = np.nan


@dataclass(frozen=True, eq=False)
class Family(ABC, Generic[T]):
    """Models of one outcome. `strata` numbers each patient's stratum, which has a baseline of its own."""

    outcome: T
    strata: Ints | None = None

    name: ClassVar[str]
    library: ClassVar[str]
    ratio_name: ClassVar[str | None]  # what the exponential of a coefficient is called, if it means anything

    def problem(self, covariates: Floats, score: Floats | None = None) -> Problem:
        return self._problem(self.design(covariates, score))

    def design(self, covariates: Floats, score: Floats | None) -> Floats:
        """Columns: the intercept, the covariates, indicators of the strata, the score."""
        indicators = [] if self.strata is None else [np.eye(self.strata.max() + 1)[self.strata, 1:]]
        return np.column_stack([np.ones(len(covariates)), covariates, *indicators, *([] if score is None else [score])])

    def covariate_columns(self, count: int) -> dict[str, range]:
        """Where the design has `count` covariates, by the contrast that their coefficients describe."""
        return {"": range(1, count + 1)}

    @property
    def intercept_column(self) -> int | None:
        return 0

    def fit(self, problem: Problem, *, check_hazards: bool = False) -> Fit:
        start, fates = problem.whole.coefficients[0], problem.whole.status[0]
        kept = fates != codes.ALIASED
        # The libraries warn of what `fates` records, and the report says it in the user's terms.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            fitted = self._library_fit(problem.standardised[:, kept], start[kept], check_hazards)
            to_original = problem.to_original[:, kept]
            errors = np.sqrt(np.diag(to_original @ fitted.covariance @ to_original.T))
        hazards_p = np.full(len(kept), np.nan)
        hazards_p[kept] = fitted.hazards_p
        errors[fates != codes.ESTIMATED] = hazards_p[fates != codes.ESTIMATED] = np.nan
        return Fit(to_original @ fitted.coefficients, errors, fates, float(fitted.log_likelihood), hazards_p)

    def scores(self, predictors: Floats) -> Floats:
        """Turn linear predictors, (..., rows of the design), into scores of the outcome."""
        return predictors

    def metric(self, scores: Floats, weights: Floats) -> Floats:
        return self.outcome.weighted_metric(scores, weights)

    def centre(self, predictors: Floats) -> float:
        """What to take from linear predictors so that those of different fits are comparable."""
        return 0.0

    def baseline(self, predictors: Floats) -> Floats:
        """What `risks` needs beside the linear predictors, from those of the patients who were fitted."""
        return np.empty((2, 0))

    def risks(self, predictors: Floats, baseline: Floats, horizons: Floats) -> Floats:
        """The probability of the event, (n, moments); no columns if the outcome has no event."""
        return np.empty((len(self.outcome), 0))

    @abstractmethod
    def _problem(self, design: Floats) -> Problem: ...

    @abstractmethod
    def _library_fit(self, design: Floats, start: Floats, check_hazards: bool) -> _LibraryFit: ...


class Cox(Family[Survival]):
    name = "Cox proportional-hazards regression (Efron's method for ties)"
    library = "lifelines and statsmodels"
    ratio_name = "hazard ratio"

    def design(self, covariates: Floats, score: Floats | None) -> Floats:
        return covariates if score is None else np.column_stack([covariates, score])

    def covariate_columns(self, count: int) -> dict[str, range]:
        return {"": range(count)}

    @property
    def intercept_column(self) -> None:
        return None

    def metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.c_index(self.outcome.time, self.outcome.event, scores, weights, self.strata)

    def centre(self, predictors: Floats) -> float:
        return float(np.median(predictors))

    def baseline(self, predictors: Floats) -> Floats:
        """Breslow's estimate: the event times, and the logarithm of the cumulative hazard at each."""
        time, order = self.outcome.time, np.argsort(self.outcome.time)
        times, deaths = np.unique(time[self.outcome.event], return_counts=True)
        log_at_risk = np.logaddexp.accumulate(predictors[order][::-1])[::-1][np.searchsorted(time[order], times)]
        return np.stack([times, np.logaddexp.accumulate(np.log(deaths) - log_at_risk)])

    def risks(self, predictors: Floats, baseline: Floats, horizons: Floats) -> Floats:
        log_hazard = np.r_[-np.inf, baseline[1]][np.searchsorted(baseline[0], horizons, side="right")]
        return -np.expm1(-np.exp(np.minimum(predictors[:, None] + log_hazard, 10)))

    def _problem(self, design: Floats) -> Problem:
        return Problem(codes.COX, design, self.outcome.values[:, 1], time=self.outcome.time, strata=self.strata)

    def _library_fit(self, design: Floats, start: Floats, check_hazards: bool) -> _LibraryFit:
        # lifelines is slow with many strata, and overflows where a column all but fixes the order of the events.
        if (self.strata is not None and len(start) and not check_hazards) or np.ptp(design @ start) > EXTREME_RANGE:
            from statsmodels.duration.hazard_regression import PHReg

            time, event = self.outcome.values.T
            return _from_statsmodels(PHReg(time, design, status=event, strata=self.strata, ties="efron"), start)

        from lifelines import CoxPHFitter
        from lifelines.statistics import proportional_hazard_test

        names = [f"x{index}" for index in range(design.shape[1])]
        frame = pd.DataFrame(design, columns=names).assign(time=self.outcome.time, event=self.outcome.event)
        if self.strata is not None:
            frame = frame.assign(stratum=self.strata)
        strata = None if self.strata is None else "stratum"
        # lifelines takes its starting point for columns of unit variance.
        model = CoxPHFitter().fit(frame, "time", "event", strata=strata, initial_point=start * design.std(0, ddof=1))
        hazards_p = np.nan
        if check_hazards and names:
            hazards_p = proportional_hazard_test(model, frame, time_transform="km").summary["p"][names].to_numpy()
        return _LibraryFit(
            model.params_.to_numpy(), model.variance_matrix_.to_numpy(), model.log_likelihood_, hazards_p
        )


class Logistic(Family[Binary]):
    name = "logistic regression"
    library = "statsmodels"
    ratio_name = "odds ratio"

    def risks(self, predictors: Floats, baseline: Floats, horizons: Floats) -> Floats:
        return expit(predictors)[:, None]

    def _problem(self, design: Floats) -> Problem:
        return Problem(codes.LOGISTIC, design, self.outcome.values)

    def _library_fit(self, design: Floats, start: Floats, check_hazards: bool) -> _LibraryFit:
        from statsmodels.discrete.discrete_model import Logit

        return _from_statsmodels(Logit(self.outcome.values, design, check_rank=False), start)


class Multinomial(Family[Classes]):
    """Each class has its own coefficients of the covariates; the logarithms of the class probabilities share one.

    That leaves one signed coefficient to test, as for any outcome. The design has a row for each patient and class.
    """

    name = "multinomial logistic regression"
    library = "statsmodels"
    ratio_name = "odds ratio"

    def design(self, covariates: Floats, score: Floats | None) -> Floats:
        shared, contrasts = super().design(covariates, None), np.eye(len(self.outcome.classes))[:, 1:]
        design = np.kron(shared, contrasts).astype(float)
        return design if score is None else np.c_[design, np.log(np.maximum(score, SMALLEST_PROBABILITY)).ravel()]

    def covariate_columns(self, count: int) -> dict[str, range]:
        first, *others = self.outcome.classes
        step = len(others)
        return {f"{name} vs {first}": range(step + at, step * (count + 1), step) for at, name in enumerate(others)}

    @property
    def intercept_column(self) -> None:
        return None

    def scores(self, predictors: Floats) -> Floats:
        return softmax(predictors.reshape(*predictors.shape[:-1], -1, len(self.outcome.classes)), axis=-1)

    def _choices(self) -> tuple[Floats, Ints]:
        """Whether each row is the patient's class, and whose row it is."""
        classes = len(self.outcome.classes)
        return np.eye(classes)[self.outcome.values].ravel(), np.repeat(np.arange(len(self.outcome)), classes)

    def _problem(self, design: Floats) -> Problem:
        chosen, owners = self._choices()
        return Problem(codes.CHOICE, design, chosen, strata=owners, owners=owners)

    def _library_fit(self, design: Floats, start: Floats, check_hazards: bool) -> _LibraryFit:
        from statsmodels.duration.hazard_regression import PHReg

        chosen, owners = self._choices()
        return _from_statsmodels(PHReg(np.ones(len(chosen)), design, status=chosen, strata=owners), start)


class Linear(Family[Numeric]):
    name = "linear regression"
    library = "statsmodels"
    ratio_name = None

    def _problem(self, design: Floats) -> Problem:
        return Problem(codes.LINEAR, design, self.outcome.values)

    def _library_fit(self, design: Floats, start: Floats, check_hazards: bool) -> _LibraryFit:
        from statsmodels.regression.linear_model import OLS

        fitted = OLS(self.outcome.values, design).fit()
        return _LibraryFit(fitted.params, fitted.cov_params(), fitted.llf)


def _from_statsmodels(model: Any, start: Floats) -> _LibraryFit:
    """L-BFGS, because under separation Newton's method would run on until the Hessian is singular."""
    best = LikelihoodModel.fit(model, start, method="lbfgs", disp=False, skip_hessian=True).params
    return _LibraryFit(best, np.linalg.pinv(np.nan_to_num(-model.hessian(best))), model.loglike(best))


FAMILIES: dict[str, type[Family[Any]]] = {
    Survival.kind: Cox,
    Binary.kind: Logistic,
    "multiclass": Multinomial,
    Numeric.kind: Linear,
}


def family_of(outcome: Outcome, strata: pd.Series | None = None) -> Family[Any]:
    """`strata` holds a category for each of the outcome's patients."""
    codes = None if strata is None else pd.factorize(strata[outcome.patients], sort=True)[0].astype(np.int64)
    return FAMILIES[outcome.kind](outcome, codes)
