"""A row's models as predictors of patients whom they have not seen, and the tables that judge them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from featcache_stats.analyses.calibration import Calibration, calibrate
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.predictions import FittedModel, ModelInputs, cross_validated
from featcache_stats.metrics.predictions import Horizon, Prediction
from featcache_stats.models.added_value import wald, widening
from featcache_stats.models.terms import log_odds, score_input
from featcache_stats.outcomes import Outcome

CALIBRATION_DRAWS = 500


@dataclass(frozen=True, eq=False)
class Forecast:
    """A row's predictions without and with the score, for patients whom the models had not seen."""

    row: NestedModels
    outcome: Outcome
    horizons: list[Horizon]
    predictions: tuple[Prediction, Prediction]
    widening: float
    evaluator: Evaluator

    @cached_property
    def measures(self) -> pd.DataFrame:
        """A line for each measure: `without` and `with` the score, and their `difference`."""
        return self.evaluator.paired(self.outcome, self.predictions, self.widening)

    @cached_property
    def calibrations(self) -> dict[str, list[Calibration]]:
        """For each of the `named` predictions, one at each horizon."""
        settings = {"draws": min(self.evaluator.draws, CALIBRATION_DRAWS), "seed": self.evaluator.seed}
        return {
            name: [
                calibrate(horizon.happened, risk, weights=horizon.weights, widening=self.widening, **settings)
                for horizon, risk in zip(self.horizons, prediction.risks.T, strict=True)
            ]
            for name, prediction in self.named().items()
        }

    def labels(self) -> dict[str, str]:
        """What a reader is shown for each of the `named` predictions, and for the score as it stands."""
        cohort = self.row.cohort
        score = cohort.score_label
        covariates = cohort.labels.joined(self.row.names)
        shown = [f"{covariates} + {score}", covariates] if self.row.names else [f"{score}, fitted"]
        return dict(zip(self.named(), shown, strict=False)) | {f"{cohort.score.name}, as it stands": f"{score} alone"}

    def named(self) -> dict[str, Prediction]:
        """The predictions to show, with the score as it stands if it is a probability."""
        score = self.row.cohort.score
        label = self.row.label
        named = {f"{label} + {score.name}" if self.row.names else f"{score.name}, fitted": self.predictions[1]}
        if self.row.names:
            named[label] = self.predictions[0]
        risks = self.outcome.as_prediction(score.of(self.outcome), is_probability=score.is_probability).risks
        if risks.size:
            named[f"{score.name}, as it stands"] = Prediction(log_odds(risks[:, 0]), risks)
        return named


def inputs_of(row: NestedModels) -> ModelInputs:
    return ModelInputs(row.outcome, row.variables, row.score, row.cohort.strata)


def forecast_within(row: NestedModels, evaluator: Evaluator) -> Forecast:
    predictions = cross_validated(inputs_of(row), row.terms, evaluator.axis.times, seed=evaluator.seed)
    return Forecast(
        row, row.outcome, row.outcome.horizons(evaluator.axis), predictions, widening(external=False), evaluator
    )


def final_models(row: NestedModels) -> tuple[FittedModel, FittedModel]:
    without, with_score = (FittedModel.fit(inputs_of(row), row.terms, has_score=flag) for flag in (False, True))
    return without, replace(with_score, log_odds=row.cohort.score.log_odds)


def measures(forecasts: Sequence[Forecast]) -> pd.DataFrame:
    lines = []
    for forecast in forecasts:
        table = forecast.measures.copy()
        if not forecast.row.names:  # a model without covariates ranks nobody
            table.loc[:, table.columns.str.match("without|difference")] = np.nan
        lines += [
            {"covariates": forecast.row.label, "n": len(forecast.outcome)} | line for line in table.to_dict("records")
        ]
    return pd.DataFrame(lines)


def calibration(forecast: Forecast) -> pd.DataFrame:
    """Mean predicted and observed risk at each horizon, and the slope of the outcome on the linear predictor."""
    family = forecast.outcome.model()
    lines = []
    for name, prediction in forecast.named().items():
        fit = family.fit(family.problem(np.empty((len(prediction.scores), 0)), score_input(prediction.scores)))
        slope = wald(fit.coefficients[-1], forecast.widening * fit.errors[-1]).columns("slope")
        risks = [
            {"horizon": horizon.label, "predicted": risk.mean(), "observed": horizon.share} | slope | smooth.columns()
            for horizon, risk, smooth in zip(
                forecast.horizons, prediction.risks.T, forecast.calibrations[name], strict=True
            )
        ]
        lines += [{"model": name} | line for line in risks or [slope]]
    return pd.DataFrame(lines)


def calibration_curves(forecast: Forecast) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "horizon": horizon.label} | point
        for name, calibrations in forecast.calibrations.items()
        for horizon, smooth in zip(forecast.horizons, calibrations, strict=True)
        for point in smooth.curve.to_dict("records")
    )
