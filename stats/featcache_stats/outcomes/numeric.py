"""A number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from featcache_stats import metrics
from featcache_stats.clinical.patients import PatientTable, merged
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.errors import DataError
from featcache_stats.metrics.predictions import Horizon, Measure, Prediction
from featcache_stats.models.linear import Linear
from featcache_stats.options import OutcomeOptions
from featcache_stats.outcomes.base import Outcome, numbered, stated


@dataclass(frozen=True, eq=False)
class Numeric(Outcome):
    """`values` is (n,). A score is the predicted value."""

    kind = "numeric"
    loss = "squared_error"
    metric_name = "R²"
    metric_meaning = (
        "the share of the outcome’s variance that a model predicts: 0 is no better than the mean and 1 is perfect"
    )
    metric_range = (-np.inf, 1)
    chance = 0.0

    @property
    def predicted_quantity(self) -> Floats:
        return self.values

    def fold_keys(self) -> tuple[Ints, Floats]:
        return np.zeros(len(self), np.int64), self.values

    def counts(self) -> dict[str, int]:
        return {"pairs of patients": len(self) // 2}

    def quantities(self) -> dict[str, Floats]:
        return {self.name: self.values}

    def model(self) -> Linear:
        return Linear(self.values, self.strata_codes)

    def predictors(self) -> Floats:
        return self.values[:, None]

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.r_squared(self.values, scores, weights, self.strata_codes)

    def ranked_within(self, prediction: Prediction) -> Self:
        """Errors need no ranking, so the folds are pooled."""
        return self

    def _further_measures(
        self, prediction: Prediction, horizons: Sequence[Horizon], weights: Floats
    ) -> Iterator[Measure]:
        errors = np.abs(self.values - prediction.scores)
        yield Measure("root mean squared error", np.sqrt(metrics.mean(errors**2, weights)), (0, np.inf))
        yield Measure("mean absolute error", metrics.mean(errors, weights), (0, np.inf))


def read_numeric(table: PatientTable, options: OutcomeOptions) -> Numeric:
    column = str(options.target)
    values = stated(table, column, table.numbers(column))
    if values.nunique() == 1:
        raise DataError(f"{table.describe(column)} holds only {values.iloc[0]:g}; an outcome must vary")
    excluded = merged(table.excluded, table.lacking(column, table.patients.difference(values.index)))
    return Numeric(column, values.index, values.to_numpy(), options, excluded)


def numeric_of(values: ArrayLike) -> Numeric:
    """The outcome of patients who come as an array of numbers."""
    numbers = np.asarray(values, float)
    if numbers.ndim != 1 or not np.isfinite(numbers).all():
        raise DataError("each patient needs one finite number")
    return Numeric("target", numbered(len(numbers)), numbers, OutcomeOptions(target="target"), {})
