"""Regression models of the outcome that are locked for new patients, and keep no patient's time."""

import logging
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from featcache_stats.analyses.patient_risks import patient_risks
from featcache_stats.clinical.cells import category_key
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, counted, examples
from featcache_stats.comparison.predictions import FittedModel, Matrix, ModelInputs
from featcache_stats.metrics.predictions import Horizon
from featcache_stats.models.terms import Term, score_input
from featcache_stats.outcomes import Endpoint, Outcome, classes_of, numeric_of, survival_of
from featcache_stats.outcomes.time_axis import TimeAxis

log = logging.getLogger(__name__)

_STEPS = 4  # between horizons, where the hazards of competing events are set against each other
_FAR = 10  # standard deviations from the cohort's mean, past which a value is taken for another unit
_OTHER_UNIT = 30  # or so many times smaller than a mean that is far from 0, as years are against days


@dataclass(frozen=True, kw_only=True)
class LockedModel:
    """A model of `predicts` from the score, and from any covariates."""

    predicts: str
    classes: tuple[str, ...] = ()  # where there are more than two
    horizons: dict[str, float] = field(default_factory=dict)  # of survival, in the unit of the cohort's times
    fitted: FittedModel
    strata: tuple[str, ...] = ()  # the columns that choose a baseline
    spreads: dict[str, tuple[float, float]] = field(default_factory=dict)  # each number's mean and deviation
    reversed_from: float | None = None  # the model takes this minus the score

    @classmethod
    def of_survival(cls, outcome: Outcome, scores: Floats, axis: TimeAxis) -> Self:
        """A score that did not go with the risk out of sample gives everyone the cohort's risk."""
        inputs = ModelInputs(outcome, pd.DataFrame(index=outcome.patients), scores)
        fitted = FittedModel.fit(inputs, (), has_score=True)
        if not fitted.coefficients[-1] > 0:
            fitted = FittedModel.fit(inputs, (), has_score=False)
        return cls(predicts=outcome.description, horizons=axis.horizons, fitted=without_times(fitted, axis.times))

    @property
    def covariates(self) -> list[str]:
        return [term.name for term in self.fitted.terms]

    def predict(self, scores: pd.DataFrame, table: PatientTable | None = None) -> pd.DataFrame:
        """Take one column of scores, or one a class, by patient. A patient who lacks a covariate gets blanks."""
        variables = pd.DataFrame(index=scores.index)
        strata = None
        if table is not None:
            table = table.only(scores.index)
            for term in self.fitted.terms:
                variables[term.name] = self._covariate(term, table).reindex(scores.index)
            strata = self._strata(table)
        usable = variables.notna().all(axis=1).to_numpy()
        if not usable.any():
            raise DataError(f"no patient has a usable value of each of {examples(self.covariates)}; correct the table")
        values = scores.to_numpy(float)[usable]
        values = values[:, 0] if values.shape[1] == 1 else values
        values = values if self.reversed_from is None else self.reversed_from - values
        outcome = self._unknown_outcome(scores.index[usable])
        inputs = ModelInputs(outcome, variables[usable], score_input(values, as_log_odds=self.fitted.log_odds), strata)
        prediction = self.fitted.predict(inputs, np.array(list(self.horizons.values()), float))
        # The horizons name the columns. That of two classes has no label.
        named = self.horizons or dict.fromkeys([""] * prediction.risks.shape[1], np.nan)
        horizons = [Horizon(label, time, np.empty(0, bool), np.empty(0)) for label, time in named.items()]
        return patient_risks(outcome, horizons, prediction).set_index("patient_id").reindex(scores.index)

    def _unknown_outcome(self, patients: pd.Index) -> Outcome:
        """To predict, a model needs only the kind of outcome."""
        kind = Endpoint.decode(self.predicts).kind
        example: Outcome
        if kind == "survival":
            example = survival_of([0], [0])
        elif kind == "numeric":
            example = numeric_of([0, 1])
        else:
            example = classes_of(range(len(self.classes) or 2))
            example = replace(example, classes=self.classes or example.classes)
        return replace(example.take(np.zeros(len(patients), np.int64)), patients=patients)

    def _covariate(self, term: Term, table: PatientTable) -> pd.Series:
        """Read a column as the model's cohort had it, with NaN for what the model cannot take."""
        if term.levels:
            values = table.categories(term.name)
            refused = values.notna() & term.codes(values.fillna("")).isna()
            fault = f"is none of {examples(term.levels, 10)}"
        else:
            values = table.numbers(term.name)
            mean, deviation = self.spreads.get(term.name, (0, np.inf))
            refused = (values - mean).abs() > _FAR * (deviation or np.inf)
            if mean > 2.5 * deviation:
                refused |= (values > 0) & (values < mean / _OTHER_UNIT)
            if term.log_odds:
                refused |= (values < 0) | (values > 1)
            fault = f"is so far from the cohort's mean of {mean:.4g} that it may be in another unit"
        for flags, problem in ((values.isna(), "is missing"), (refused, fault)):
            if flags.any():
                patients = list(values.index[flags])
                log.warning(
                    'No combined risk for %s (%s), whose "%s" %s',
                    counted(len(patients), "patient"), examples(patients, 3), term.name, problem,
                )  # fmt: skip
        return values.mask(refused)

    def _strata(self, table: PatientTable) -> pd.Series | None:
        if not self.fitted.baselines:
            return None
        strata = pd.Series("", table.patients)
        if self.strata and all(map(table.has, self.strata)):
            columns = [table.categories(name).fillna("").map(category_key) for name in self.strata]
            strata = pd.concat(columns, axis=1).agg(" / ".join, axis=1)
        if others := [patient for patient, label in strata.items() if label not in self.fitted.baselines]:
            log.warning(
                "%s (%s) of no known %s: the combined risk uses the whole cohort's baseline",
                counted(len(others), "patient"), examples(others, 3), " and ".join(self.strata) or "stratum",
            )  # fmt: skip
        return strata


def without_times(model: FittedModel, horizons: Floats) -> FittedModel:
    """Keep a Cox model's baselines only at the horizons, since Breslow's estimate lists every time of an event."""
    ends = np.r_[0, horizons]
    grid = np.linspace(ends[:-1], ends[1:], _STEPS + 1)[1:].T.ravel() if model.competing else horizons

    def reduced(cause: FittedModel) -> FittedModel:
        centre = round(cause.centre, 1)  # the median is one patient's

        def at_grid(baseline: Matrix) -> Matrix:
            times, log_hazards = np.array(baseline).reshape(2, -1)
            places = np.searchsorted(times, grid, side="right")
            reached = log_hazards[places[places > 0] - 1] + centre - cause.centre
            return tuple(grid[places > 0].tolist()), tuple(reached.tolist())

        return replace(
            cause,
            centre=centre,
            baseline=at_grid(cause.baseline),
            baselines={label: at_grid(baseline) for label, baseline in cause.baselines.items()},
            competing=tuple(map(reduced, cause.competing)),
        )

    return reduced(model)
