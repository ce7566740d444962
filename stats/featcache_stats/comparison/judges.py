"""How predictions are judged, for each kind of outcome."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from scipy.special import ndtr

from featcache_stats import metrics
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.comparison.horizons import Clock
from featcache_stats.comparison.orientation import Score
from featcache_stats.comparison.predictions import Prediction
from featcache_stats.metrics import delong
from featcache_stats.metrics.incidence import still_followed
from featcache_stats.models.added_value import wald
from featcache_stats.outcomes import Binary, Classes, Numeric, Outcome, Survival
from featcache_stats.resampling import Interval

T = TypeVar("T", bound=Outcome)

CLASS_MEASURES = {"uar": "UAR", "f1": "macro F1", "accuracy": "accuracy"}
SHARE = (0, 1)

Measure = tuple[str, Floats, tuple[float, float]]  # its name, its value in each draw, and its range


@dataclass(frozen=True, eq=False)
class Moment:
    """Who has had the event by `time`. `weights` are 0 for those lost before it, and make up for them in the others."""

    label: str
    time: float
    happened: Flags
    weights: Floats

    @property
    def at(self) -> str:
        return f" at {self.label}" if self.label else ""

    @property
    def share(self) -> float:
        return float(np.average(self.happened, weights=self.weights))

    def net_benefit(self, risk: Floats, thresholds: Floats) -> Floats:
        """True positives for each patient, less false ones at the threshold's odds, if all from it up are treated."""
        treated = (risk >= thresholds[:, None]) * self.weights / self.weights.sum()
        return treated @ self.happened - treated @ ~self.happened * thresholds / (1 - thresholds)


@dataclass(frozen=True, eq=False)
class Judge(ABC, Generic[T]):
    outcome: T
    clock: Clock

    takes_threshold: ClassVar[bool] = False
    by_rank: ClassVar[bool] = False  # the metric needs only the order of one score, and is 0.5 by chance

    @cached_property
    def moments(self) -> list[Moment]:
        """When a risk of the event can be judged; never if the outcome has no event."""
        return []

    def as_it_stands(self, score: Score, threshold: float | None = None) -> Prediction:
        return Prediction(score.of(self.outcome), np.empty((len(self.outcome), 0)))

    def measures(self, prediction: Prediction, weights: Floats) -> Iterator[Measure]:
        outcome = self.outcome
        yield outcome.metric_name, outcome.weighted_metric(prediction.scores, weights), outcome.metric_range
        yield from self._further(prediction, weights)
        for moment, risk in zip(self.moments, prediction.risks.T, strict=False):
            errors = (moment.happened - risk) ** 2
            yield f"Brier score{moment.at}", metrics.mean(errors, weights * moment.weights), SHARE

    def observed(self, group: Flags, moment: Moment) -> Interval:
        """The share of a group that has had the event, with Wilson's interval."""
        from statsmodels.stats.proportion import proportion_confint

        events = moment.happened[group]
        return Interval(events.mean(), *proportion_confint(events.sum(), len(events), method="wilson"))

    def paired_test(self, first: Floats, second: Floats, widening: float) -> dict[str, float]:
        """Columns of a closed-form test between two scores, where the metric has one."""
        return {}

    @abstractmethod
    def _further(self, prediction: Prediction, weights: Floats) -> Iterator[Measure]: ...


class SurvivalJudge(Judge[Survival]):
    by_rank = True

    @cached_property
    def moments(self) -> list[Moment]:
        outcome, moments = self.outcome, []
        at_own_time = still_followed(outcome.time, outcome.status, outcome.time, before=True)
        for label, time in self.clock.horizons.items():
            happened = outcome.event & (outcome.time <= time)
            known = happened | (outcome.time > time)
            followed = np.where(happened, at_own_time, still_followed(outcome.time, outcome.status, np.array(time)))
            moments.append(Moment(label, time, happened, known / np.where(known, followed, 1)))
        return moments

    def observed(self, group: Flags, moment: Moment) -> Interval:
        """By Kaplan-Meier."""
        from lifelines import KaplanMeierFitter

        curve = KaplanMeierFitter().fit(self.outcome.time[group], self.outcome.event[group], timeline=[moment.time])
        ends = sorted(curve.confidence_interval_cumulative_density_.iloc[-1])
        return Interval(curve.cumulative_density_.iloc[-1, 0], *ends)

    def _further(self, prediction: Prediction, weights: Floats) -> Iterator[Measure]:
        rank, risk = metrics.survival_rank(self.outcome.time, self.outcome.event), prediction.scores
        for moment in self.moments:
            cases = weights * moment.happened * moment.weights**2
            yield f"Uno's C-index up to {moment.label}", metrics.concordance(rank, risk, cases, weights), SHARE
            yield f"AUC{moment.at}", metrics.auc(moment.happened, risk, weights * moment.weights), SHARE


class ClassesJudge(Judge[Classes]):
    def as_it_stands(self, score: Score, threshold: float | None = None) -> Prediction:
        values, shares = score.of(self.outcome), np.ones(1) if score.shares is None else score.shares
        return Prediction(values, np.empty((len(values), 0)), self.outcome.call(values, shares))

    def _further(self, prediction: Prediction, weights: Floats) -> Iterator[Measure]:
        if prediction.called is not None:
            found = metrics.class_metrics(self.outcome.values, prediction.called, len(self.outcome.classes), weights)
            yield from ((CLASS_MEASURES[key], values, SHARE) for key, values in found.items())


class BinaryJudge(ClassesJudge):
    takes_threshold = by_rank = True

    @cached_property
    def moments(self) -> list[Moment]:
        return [Moment("", 0, self.outcome.values == 1, np.ones(len(self.outcome)))]

    def as_it_stands(self, score: Score, threshold: float | None = None) -> Prediction:
        values = score.of(self.outcome)
        called: Ints | None = None if threshold is None else (values >= threshold).astype(np.int64)
        return Prediction(values, values[:, None] if score.is_probability else np.empty((len(values), 0)), called)

    def paired_test(self, first: Floats, second: Floats, widening: float) -> dict[str, float]:
        difference, error = delong(self.outcome.values == 1, first, second)
        p_value = 2 * ndtr(-abs(difference) / (widening * error)) if error else float(difference == 0)
        return wald(difference, widening * error).columns("delong") | {"delong_p": p_value}


class NumericJudge(Judge[Numeric]):
    def _further(self, prediction: Prediction, weights: Floats) -> Iterator[Measure]:
        errors = np.abs(self.outcome.values - prediction.scores)
        yield "root mean squared error", np.sqrt(metrics.mean(errors**2, weights)), (0, np.inf)
        yield "mean absolute error", metrics.mean(errors, weights), (0, np.inf)


JUDGES: dict[str, type[Judge[Any]]] = {
    Survival.kind: SurvivalJudge,
    Binary.kind: BinaryJudge,
    "multiclass": ClassesJudge,
    Numeric.kind: NumericJudge,
}
