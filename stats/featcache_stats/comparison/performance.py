"""How good the predictions are: the score as it stands, against other scores, and inside the clinical models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr

from featcache_stats.arrays import Floats, Ints
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.measures import Measurer
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.orientation import Score
from featcache_stats.comparison.predictions import Model, Prediction, cross_validated
from featcache_stats.comparison.reference import Reference
from featcache_stats.comparison.rows import Row
from featcache_stats.errors import UsageError
from featcache_stats.models.added_value import Z, widening
from featcache_stats.models.families import SMALLEST_PROBABILITY, family_of
from featcache_stats.outcomes import Binary, Classes, Outcome, Survival
from featcache_stats.ranking import delong, rank_scores
from featcache_stats.resampling import Interval


@dataclass(frozen=True, eq=False)
class Forecast:
    """A row's predictions without and with the score, for patients whom the models had not seen."""

    row: Row
    outcome: Outcome
    predictions: tuple[Prediction, Prediction]
    widening: float

    def named(self) -> dict[str, Prediction]:
        """The predictions to draw, with the score as it stands if it is a probability."""
        score, label = self.row.cohort.score, self.row.label
        named = {f"{label} + {score.name}" if self.row.names else f"{score.name}, fitted": self.predictions[1]}
        if self.row.names:
            named[label] = self.predictions[0]
        if isinstance(self.outcome, Binary) and score.is_probability:
            risk = score.of(self.outcome)
            log_odds = logit(np.clip(risk, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
            named[f"{score.name}, as it stands"] = Prediction(log_odds, risk[:, None])
        return named


def forecast_within(row: Row, measurer: Measurer) -> Forecast:
    predictions = cross_validated(
        row.outcome, row.terms, row.variables, row.score, measurer.clock.times, seed=measurer.seed
    )
    return Forecast(row, row.outcome, predictions, widening(external=False))


def forecast_from(reference: Reference, row: Row, horizons: Floats, notes: Notes) -> Forecast | None:
    """Apply the reference's models unchanged. `horizons` are in the reference's unit of time."""
    models = reference.models_of(row.variables)
    if models is None:
        notes.add(f"The reference has no model of {row.label}, so none is validated for that row.")
        return None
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
    return Forecast(row, outcome, (without, with_score), widening(external=row.cohort.score.rule.external))


def final_models(row: Row) -> tuple[Model, Model]:
    without, with_score = (Model.fit(row.outcome, row.terms, row.variables, score) for score in (None, row.score))
    return without, with_score


def of_forecasts(forecasts: Sequence[Forecast], measurer: Measurer) -> pd.DataFrame:
    lines = []
    for each in forecasts:
        table = measurer.paired(each.outcome, each.predictions, each.widening)
        if not each.row.names:  # a model without covariates ranks nobody
            table.loc[:, table.columns.str.match("without|difference")] = np.nan
        lines += [{"covariates": each.row.label, "n": len(each.outcome)} | line for line in table.to_dict("records")]
    return pd.DataFrame(lines)


def calibration(forecast: Forecast, measurer: Measurer) -> pd.DataFrame:
    """Mean predicted and observed risk at each moment, and the slope of the outcome on the linear predictor."""
    family, lines = family_of(forecast.outcome), []
    for name, prediction in forecast.named().items():
        fit = family.fit(family.problem(np.empty((len(forecast.outcome), 0)), prediction.scores))
        slope, error = fit.coefficients[-1], forecast.widening * fit.errors[-1]
        slopes = (Interval() if np.isnan(error) else Interval(slope, slope - Z * error, slope + Z * error)).columns(
            "slope"
        )
        risks = [
            {
                "horizon": moment.label,
                "predicted": risk.mean(),
                "observed": np.average(moment.happened, weights=moment.weights),
            }
            for moment, risk in zip(measurer.clock.moments(forecast.outcome), prediction.risks.T, strict=True)
        ]
        lines += [{"model": name} | each | slopes for each in risks or [{}]]
    return pd.DataFrame(lines)


def threshold_of(cohort: Cohort, typed: float | None, reference: Reference | None) -> tuple[float, str] | None:
    """The score from which a patient is called positive, and where it comes from: never from the tested outcomes."""
    score = cohort.score
    if not (isinstance(cohort.outcome, Binary) and score.rule.directed):
        if typed is not None:
            raise UsageError("--threshold goes with a binary outcome and a score of that outcome")
        return None
    choices = (
        (None if typed is None else score.threshold, "as given"),
        (reference.threshold if reference else None, "the development cohort's threshold"),
        (score.threshold, "the share of positives in training"),
        (0.5 if score.is_probability else None, "the default for a probability"),
    )
    return next(((value, origin) for value, origin in choices if value is not None), None)


def of_score(cohort: Cohort, threshold: float | None, measurer: Measurer) -> pd.DataFrame:
    outcome, score = cohort.outcome, cohort.score
    if not score.rule.directed:
        return pd.DataFrame()
    values = score.of(outcome)
    risks = values[:, None] if isinstance(outcome, Binary) and score.is_probability else np.empty((len(outcome), 0))
    called: Ints | None = None
    if threshold is not None:
        called = (values >= threshold).astype(np.int64)
    elif isinstance(outcome, Classes) and outcome.score_classes:
        called = outcome.call(values, np.ones(1) if score.shares is None else score.shares)
    return measurer.alone(outcome, Prediction(values, risks), called, widening(external=score.rule.external))


def between_scores(cohort: Cohort, measurer: Measurer) -> pd.DataFrame:
    """The score under test against each other one, on the patients who have both."""
    lines = []
    for other in cohort.scores[:-1]:
        outcome = cohort.outcome.among(other.values.index)
        pair = [_facing(each, outcome) for each in (cohort.score, other)]
        if min(outcome.counts().values()) < 2 or pair[0] is None or pair[1] is None:
            continue
        first, second = pair[0].of(outcome), pair[1].of(outcome)
        external = cohort.score.rule.external and other.rule.external
        ranked = rank_scores(
            outcome,
            {"first": first, "second": second},
            against="second",
            external=external,
            draws=measurer.draws,
            seed=measurer.seed,
        ).set_index("score")
        line = {"first": pair[0].name, "second": pair[1].name, "n": len(outcome)}
        line |= {f"{each}_value": ranked.value[each] for each in ("first", "second")}
        line |= ranked.filter(like="difference").loc["first"].to_dict()
        if isinstance(outcome, Binary):
            difference, error = delong(outcome.values == 1, first, second)
            error *= widening(external=external)
            line |= Interval(difference, difference - Z * error, difference + Z * error).columns("delong")
            line["delong_p"] = 2 * ndtr(-abs(difference) / error) if error else float(difference == 0)
        lines.append(line)
    return pd.DataFrame(lines)


def _facing(score: Score, outcome: Outcome) -> Score | None:
    """A score of another outcome, turned to rise with this one; None where a rank is not enough."""
    if score.rule.directed:
        return score
    if not isinstance(outcome, Survival | Binary):
        return None
    backwards = outcome.metric(score.of(outcome)) < 0.5
    return replace(score, name=f"{score.name} (reversed)", values=-score.values) if backwards else score
