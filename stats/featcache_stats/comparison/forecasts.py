"""A row's models as predictors of patients whom they have not seen, and the tables that judge them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from featcache_stats.comparison.judges import Judge
from featcache_stats.comparison.measures import Measurer
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.predictions import Model, Prediction, cross_validated
from featcache_stats.comparison.reference import Reference
from featcache_stats.comparison.rows import Row
from featcache_stats.models.added_value import wald, widening
from featcache_stats.models.families import SMALLEST_PROBABILITY, family_of


@dataclass(frozen=True, eq=False)
class Forecast:
    """A row's predictions without and with the score, for patients whom the models had not seen."""

    row: Row
    judge: Judge[Any]
    predictions: tuple[Prediction, Prediction]
    widening: float

    def named(self) -> dict[str, Prediction]:
        """The predictions to draw, with the score as it stands if it is a probability."""
        score, label = self.row.cohort.score, self.row.label
        named = {f"{label} + {score.name}" if self.row.names else f"{score.name}, fitted": self.predictions[1]}
        if self.row.names:
            named[label] = self.predictions[0]
        if (risks := self.judge.as_it_stands(score).risks).size:
            log_odds = logit(np.clip(risks[:, 0], SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
            named[f"{score.name}, as it stands"] = Prediction(log_odds, risks)
        return named


def forecast_within(row: Row, measurer: Measurer) -> Forecast:
    predictions = cross_validated(
        row.outcome, row.terms, row.variables, row.score, measurer.clock.times, seed=measurer.seed
    )
    return Forecast(row, measurer.judge(row.outcome), predictions, widening(external=False))


def forecast_from(reference: Reference, row: Row, measurer: Measurer, notes: Notes) -> Forecast | None:
    """Apply the reference's models unchanged."""
    horizons = measurer.clock.times_in(reference.time_unit, notes)
    models = reference.models_of(row.variables)
    if models is None:
        notes.add(f"The reference has no model of {row.label}, so none is validated for that row.")
        return None
    if len(horizons) and horizons.max() > max(models[0].baseline[0]):
        notes.add(
            "A horizon lies past the development cohort's last event, so its models underestimate the risk there."
        )
    known = np.ones(len(row.outcome), bool)
    for term in (each for each in models[0].terms if each.levels):
        new = term.codes(row.variables[term.name]).isna().to_numpy()
        known &= ~new
        if new.any():
            notes.add(
                f'{new.sum():,} patients have a value of "{term.name}" that the reference\'s models never saw, such as '
                f'"{row.variables[term.name][new].iloc[0]}", and are left out of those models\' validation.'
            )
    outcome = row.outcome.take(known)
    if min(outcome.counts().values()) < 2:
        notes.add(f"Too few patients are left to validate the reference's models of {row.label}.")
        return None
    without, with_score = (each.predict(outcome, row.variables[known], row.score[known], horizons) for each in models)
    factor = widening(external=row.cohort.score.rule.external)
    return Forecast(row, measurer.judge(outcome), (without, with_score), factor)


def final_models(row: Row) -> tuple[Model, Model]:
    without, with_score = (Model.fit(row.outcome, row.terms, row.variables, score) for score in (None, row.score))
    return without, with_score


def of_forecasts(forecasts: Sequence[Forecast], measurer: Measurer) -> pd.DataFrame:
    lines = []
    for each in forecasts:
        table = measurer.paired(each.judge.outcome, each.predictions, each.widening)
        if not each.row.names:  # a model without covariates ranks nobody
            table.loc[:, table.columns.str.match("without|difference")] = np.nan
        lines += [
            {"covariates": each.row.label, "n": len(each.judge.outcome)} | line for line in table.to_dict("records")
        ]
    return pd.DataFrame(lines)


def calibration(forecast: Forecast) -> pd.DataFrame:
    """Mean predicted and observed risk at each moment, and the slope of the outcome on the linear predictor."""
    family, lines = family_of(forecast.judge.outcome), []
    for name, prediction in forecast.named().items():
        fit = family.fit(family.problem(np.empty((len(prediction.scores), 0)), prediction.scores))
        slope = wald(fit.coefficients[-1], forecast.widening * fit.errors[-1]).columns("slope")
        risks = [
            {"horizon": moment.label, "predicted": risk.mean(), "observed": moment.share}
            for moment, risk in zip(forecast.judge.moments, prediction.risks.T, strict=True)
        ]
        lines += [{"model": name} | each | slope for each in risks or [{}]]
    return pd.DataFrame(lines)
