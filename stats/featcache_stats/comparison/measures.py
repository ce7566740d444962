"""Further measures of fixed predictions, with bootstrap intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featcache_stats import metrics
from featcache_stats.arrays import Floats, Ints
from featcache_stats.comparison.horizons import Clock, Moment
from featcache_stats.comparison.predictions import Prediction
from featcache_stats.outcomes import Classes, Numeric, Outcome, Survival
from featcache_stats.resampling import around, resample

CLASS_MEASURES = {"uar": "UAR", "f1": "macro F1", "accuracy": "accuracy"}

Measure = tuple[str, Floats, tuple[float, float]]  # its name, its value in each draw, and its range


@dataclass(frozen=True)
class Measurer:
    clock: Clock
    draws: int
    seed: int

    def alone(self, outcome: Outcome, prediction: Prediction, called: Ints | None, widening: float) -> pd.DataFrame:
        """Columns: measure, and value with its interval. `called` is the class that each patient is given."""
        measures, drawn = self._draw(outcome, [prediction], called)
        return pd.DataFrame(
            {"measure": name, **around(value[0], drawn[index], widening, bounds).columns("value")}
            for index, (name, value, bounds) in enumerate(measures)
        )

    def paired(self, outcome: Outcome, predictions: tuple[Prediction, Prediction], widening: float) -> pd.DataFrame:
        """Columns: measure, and without, with and difference, each with its interval."""
        measures, drawn = self._draw(outcome, predictions, None)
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

    def _draw(
        self, outcome: Outcome, predictions: Sequence[Prediction], called: Ints | None
    ) -> tuple[list[Measure], Floats]:
        moments = self.clock.moments(outcome)

        def measure(weights: Floats) -> list[Measure]:
            return [each for one in predictions for each in _measures(outcome, one, called, moments, weights)]

        def statistics(counts: Floats) -> Floats:
            return np.stack([values for _, values, _ in measure(counts)])

        return measure(np.ones((1, len(outcome)))), resample(statistics, len(outcome), draws=self.draws, seed=self.seed)


def _measures(
    outcome: Outcome, prediction: Prediction, called: Ints | None, moments: Sequence[Moment], weights: Floats
) -> Iterator[Measure]:
    scores = prediction.scores
    yield outcome.metric_name, outcome.weighted_metric(scores, weights), outcome.metric_range
    if isinstance(outcome, Survival):
        rank = metrics.survival_rank(outcome.time, outcome.event)
        for moment in moments:
            cases = weights * moment.happened * moment.weights**2
            yield (
                f"Uno's C-index up to {moment.label}",
                metrics.concordance(rank, scores, cases, weights),
                (0, 1),
            )
            yield f"AUC{moment.at}", metrics.auc(moment.happened, scores, weights * moment.weights), (0, 1)
    for moment, risk in zip(moments, prediction.risks.T, strict=False):
        yield (
            f"Brier score{moment.at}",
            metrics.mean((moment.happened - risk) ** 2, weights * moment.weights),
            (0, 1),
        )
    if isinstance(outcome, Classes) and called is not None:
        for key, values in metrics.class_metrics(outcome.values, called, len(outcome.classes), weights).items():
            yield CLASS_MEASURES[key], values, (0, 1)
    if isinstance(outcome, Numeric):
        yield "root mean squared error", np.sqrt(metrics.mean((outcome.values - scores) ** 2, weights)), (0, np.inf)
        yield "mean absolute error", metrics.mean(np.abs(outcome.values - scores), weights), (0, np.inf)


def net_benefit(moment: Moment, risk: Floats, thresholds: Floats) -> Floats:
    """True positives for each patient, less false ones at the odds of the threshold, if all from it up are treated."""
    treated = (risk >= thresholds[:, None]) * moment.weights / moment.weights.sum()
    return treated @ moment.happened - treated @ ~moment.happened * thresholds / (1 - thresholds)
