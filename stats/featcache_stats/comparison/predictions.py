"""Predictions for patients whom a model has not seen: by cross-validation, or by a model that another cohort fitted."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.metrics.predictions import Prediction
from featcache_stats.models.family import Family, are_small
from featcache_stats.models.terms import Term, matrix
from featcache_stats.outcomes import Outcome

FOLDS = 10
FEWEST_FOLDS = 5
FEWEST_FOR_BASELINE = 5  # patients of a stratum; the baseline of fewer would be little more than their own outcomes

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """What a model is given of some patients."""

    outcome: Outcome  # to predict, only its kind matters
    variables: pd.DataFrame
    score: Floats  # as a model takes it
    strata: pd.Series | None = None  # by patient: labels that may each have a baseline

    def take(self, rows: Ints) -> "ModelInputs":
        return replace(
            self, outcome=self.outcome.take(rows), variables=self.variables.iloc[rows], score=self.score[rows]
        )

    def rows_by_stratum(self) -> dict[str, Ints]:
        labels = pd.Series("", self.outcome.patients) if self.strata is None else self.strata[self.outcome.patients]
        return dict(labels.groupby(labels.to_numpy()).indices)


@dataclass(frozen=True)
class FittedModel:
    """A model as plain data. Its coefficients are those of the unstratified design; the rest is its family's."""

    terms: tuple[Term, ...]
    has_score: bool
    coefficients: tuple[float, ...]
    centre: float
    baseline: Matrix  # of all the patients
    baselines: dict[str, Matrix] = field(default_factory=dict)  # by stratum, unless they or it are small
    log_odds: bool = False  # it takes the score's log odds
    competing: tuple["FittedModel", ...] = ()  # the models of the other causes

    @classmethod
    def fit(cls, inputs: ModelInputs, terms: tuple[Term, ...], *, has_score: bool) -> "FittedModel":
        own, *others = (
            cls._fit_cause(replace(inputs, outcome=cause), terms, has_score) for cause in inputs.outcome.causes()
        )
        return replace(own, competing=tuple(others))

    @classmethod
    def _fit_cause(cls, inputs: ModelInputs, terms: tuple[Term, ...], has_score: bool) -> "FittedModel":
        family = inputs.outcome.model()
        covariates = matrix(terms, inputs.variables)
        fit = family.fit(family.problem(covariates, inputs.score if has_score else None))
        coefficients = family.without_strata(fit.coefficients, covariates.shape[1], has_score=has_score)
        model = cls(terms, has_score, tuple(coefficients.tolist()), 0.0, ())
        model = replace(model, centre=family.centre(model._predictors(inputs)[1]))
        has_baselines = inputs.strata is not None and not are_small(pd.factorize(inputs.strata)[0])
        by_stratum = inputs.rows_by_stratum() if has_baselines else {}
        baselines = {
            label: model._baseline(inputs.take(rows))
            for label, rows in by_stratum.items()
            if len(rows) >= FEWEST_FOR_BASELINE
        }
        return replace(model, baseline=model._baseline(inputs), baselines=baselines)

    def predict(self, inputs: ModelInputs, horizons: Floats) -> Prediction:
        """A patient whose stratum has no baseline of its own gets that of all the patients."""
        by_stratum = (inputs if self.baselines else replace(inputs, strata=None)).rows_by_stratum()
        parts = []
        for label, rows in by_stratum.items():
            causes = []
            for model in (self, *self.competing):
                family, predictors = model._predictors(inputs.take(rows))
                causes.append((predictors, np.array(model.baselines.get(label, model.baseline))))
            parts.append(Prediction(*family.predict(causes, horizons)))
        return _joined(parts, list(by_stratum.values()))

    def _predictors(self, inputs: ModelInputs) -> tuple[Family, Floats]:
        family = inputs.outcome.unstratified().model()
        design = family.design(matrix(self.terms, inputs.variables), inputs.score if self.has_score else None)
        return family, (design * self.coefficients).sum(axis=1) - self.centre

    def _baseline(self, inputs: ModelInputs) -> Matrix:
        family, predictors = self._predictors(inputs)
        return tuple(map(tuple, family.baseline(predictors).tolist()))


def cross_validated(
    inputs: ModelInputs, terms: tuple[Term, ...], horizons: Floats, *, seed: int
) -> tuple[Prediction, Prediction]:
    """Predict each tenth of the patients from the rest, without the score and with it."""
    folds = _folds(inputs.outcome, np.random.default_rng(seed))
    tests = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    def pooled(*, has_score: bool) -> Prediction:
        parts = []
        for test in tests:
            model = FittedModel.fit(inputs.take(np.flatnonzero(folds != folds[test[0]])), terms, has_score=has_score)
            parts.append(model.predict(inputs.take(test), horizons))
        return replace(_joined(parts, tests), folds=folds)

    return pooled(has_score=False), pooled(has_score=True)


def _folds(outcome: Outcome, rng: np.random.Generator) -> Ints:
    """Small strata stay whole, since only patients of one stratum and one fold can be ranked."""
    strata = outcome.strata_codes
    if strata is not None and are_small(strata) and strata.max() + 1 >= FEWEST_FOLDS:
        return (rng.permutation(strata.max() + 1) % FOLDS)[strata]
    # Folds are not balanced on time: that would rid each of close pairs, and flatter the C-index within it.
    order = np.lexsort((rng.random(len(outcome)), outcome.fold_keys()[0]))
    return np.argsort(order) % FOLDS


def _joined(parts: list[Prediction], rows: list[Ints]) -> Prediction:
    back = np.argsort(np.concatenate(rows))
    scores = np.concatenate([part.scores for part in parts])
    return Prediction(scores[back], np.concatenate([part.risks for part in parts])[back])
