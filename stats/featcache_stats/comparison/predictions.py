"""Predictions for patients whom a model has not seen: by cross-validation, or by a model that another cohort fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.models.families import Family, family_of
from featcache_stats.models.terms import Term, matrix
from featcache_stats.outcomes import Outcome
from featcache_stats.splits import deal

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Prediction:
    scores: Floats
    risks: Floats  # (n, moments): the probability of the event; no columns where there is none
    called: Ints | None = None  # the class that each patient is given


@dataclass(frozen=True)
class Model:
    """A fitted model as plain data. `centre` and `baseline` are its family's."""

    terms: tuple[Term, ...]
    has_score: bool
    coefficients: tuple[float, ...]
    centre: float
    baseline: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, outcome: Outcome, terms: tuple[Term, ...], variables: pd.DataFrame, score: Floats | None) -> "Model":
        family, covariates = family_of(outcome), matrix(terms, variables)
        problem = family.problem(covariates, score)
        coefficients = problem.to_original @ problem.whole.coefficients[0]
        predictors = _predictors(family, covariates, score, coefficients)
        centre = family.centre(predictors)
        baseline = tuple(map(tuple, family.baseline(predictors - centre).tolist()))
        return cls(terms, score is not None, tuple(coefficients.tolist()), centre, baseline)

    def predict(self, outcome: Outcome, variables: pd.DataFrame, score: Floats, horizons: Floats) -> Prediction:
        """`outcome` gives only the kind of model and the number of patients."""
        family, covariates = family_of(outcome), matrix(self.terms, variables)
        predictors = _predictors(family, covariates, score if self.has_score else None, np.array(self.coefficients))
        predictors -= self.centre
        return Prediction(family.scores(predictors), family.risks(predictors, np.array(self.baseline), horizons))


def _predictors(family: Family[Any], covariates: Floats, score: Floats | None, coefficients: Floats) -> Floats:
    return (family.design(covariates, score) * coefficients).sum(axis=1)


def cross_validated(
    outcome: Outcome, terms: tuple[Term, ...], variables: pd.DataFrame, score: Floats, horizons: Floats, *, seed: int
) -> tuple[Prediction, Prediction]:
    """Predict each tenth of the patients from the rest, without the score and with it."""
    fold = deal(outcome, FOLDS, np.random.default_rng(seed))
    back = np.argsort(np.argsort(fold, kind="stable"))

    def pooled(*, has_score: bool) -> Prediction:
        parts = []
        for out in (fold == each for each in np.unique(fold)):
            model = Model.fit(outcome.take(~out), terms, variables[~out], score[~out] if has_score else None)
            parts.append(model.predict(outcome.take(out), variables[out], score[out], horizons))
        scores, risks = zip(*((each.scores, each.risks) for each in parts), strict=True)
        return Prediction(np.concatenate(scores)[back], np.concatenate(risks)[back])

    return pooled(has_score=False), pooled(has_score=True)
