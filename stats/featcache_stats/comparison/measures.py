"""Bootstrap intervals for the measures of fixed predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Floats
from featcache_stats.metrics.predictions import Measure, Prediction
from featcache_stats.outcomes import Outcome
from featcache_stats.outcomes.time_axis import TimeAxis
from featcache_stats.resampling import around, resample


@dataclass(frozen=True)
class Evaluator:
    axis: TimeAxis
    draws: int
    seed: int

    def alone(self, outcome: Outcome, prediction: Prediction, widening: float) -> pd.DataFrame:
        """Columns: measure, and value with its interval."""
        measures, drawn = self._draw(outcome, [prediction])
        return pd.DataFrame(
            {"measure": measure.name, **around(measure.values[0], values, widening, measure.bounds).columns("value")}
            for measure, values in zip(measures, drawn, strict=True)
        )

    def paired(self, outcome: Outcome, predictions: tuple[Prediction, Prediction], widening: float) -> pd.DataFrame:
        """Columns: measure, and without, with and difference, each with its interval."""
        measures, drawn = self._draw(outcome, predictions)
        half = len(measures) // 2
        return pd.DataFrame(
            {
                "measure": without.name,
                **around(without.values[0], before, widening, without.bounds).columns("without"),
                **around(with_score.values[0], after, widening, without.bounds).columns("with"),
                **around(with_score.values[0] - without.values[0], after - before, widening).columns("difference"),
            }
            for without, with_score, before, after in zip(
                measures[:half], measures[half:], drawn[:half], drawn[half:], strict=True
            )
        )

    def _draw(self, outcome: Outcome, predictions: Sequence[Prediction]) -> tuple[list[Measure], Floats]:
        horizons = outcome.horizons(self.axis)
        ranked = outcome.ranked_within(predictions[0])

        def measure(weights: Floats) -> list[Measure]:
            return [found for prediction in predictions for found in ranked.measures(prediction, horizons, weights)]

        def statistics(counts: Floats) -> Floats:
            return np.stack([found.values for found in measure(counts)])

        return measure(np.ones((1, len(outcome)))), resample(statistics, len(outcome), draws=self.draws, seed=self.seed)
