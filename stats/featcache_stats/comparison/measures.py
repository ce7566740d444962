"""Bootstrap intervals for the measures of fixed predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Floats
from featcache_stats.comparison.horizons import Clock
from featcache_stats.comparison.judges import JUDGES, Judge, Measure
from featcache_stats.comparison.predictions import Prediction
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import around, resample


@dataclass(frozen=True)
class Measurer:
    clock: Clock
    draws: int
    seed: int

    def judge(self, outcome: Outcome) -> Judge[Any]:
        return JUDGES[outcome.kind](outcome, self.clock)

    def alone(self, outcome: Outcome, prediction: Prediction, widening: float) -> pd.DataFrame:
        """Columns: measure, and value with its interval."""
        measures, drawn = self._draw(outcome, [prediction])
        return pd.DataFrame(
            {"measure": name, **around(value[0], drawn[index], widening, bounds).columns("value")}
            for index, (name, value, bounds) in enumerate(measures)
        )

    def paired(self, outcome: Outcome, predictions: tuple[Prediction, Prediction], widening: float) -> pd.DataFrame:
        """Columns: measure, and without, with and difference, each with its interval."""
        measures, drawn = self._draw(outcome, predictions)
        half = len(measures) // 2
        return pd.DataFrame(
            {
                "measure": name,
                **around(without[0], before, widening, bounds).columns("without"),
                **around(with_score[0], after, widening, bounds).columns("with"),
                **around(with_score[0] - without[0], after - before, widening).columns("difference"),
            }
            for (name, without, bounds), (_, with_score, _), before, after in zip(
                measures[:half], measures[half:], drawn[:half], drawn[half:], strict=True
            )
        )

    def _draw(self, outcome: Outcome, predictions: Sequence[Prediction]) -> tuple[list[Measure], Floats]:
        judge = self.judge(outcome)

        def measure(weights: Floats) -> list[Measure]:
            return [each for one in predictions for each in judge.measures(one, weights)]

        def statistics(counts: Floats) -> Floats:
            return np.stack([values for _, values, _ in measure(counts)])

        return measure(np.ones((1, len(outcome)))), resample(statistics, len(outcome), draws=self.draws, seed=self.seed)
