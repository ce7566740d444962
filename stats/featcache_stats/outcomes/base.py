"""What every kind of outcome can do, and what they do alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from featcache_stats import metrics
from featcache_stats.clinical.cells import category_key, name_key
from featcache_stats.clinical.patients import Exclusions, PatientTable, merged
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.metrics.predictions import Horizon, Measure, Prediction
from featcache_stats.models.family import Family
from featcache_stats.options import OutcomeOptions, TimeUnit
from featcache_stats.outcomes.time_axis import FollowUp, TimeAxis
from featcache_stats.resampling import Interval


@dataclass(frozen=True)
class Endpoint:
    """What a score predicts. Runs, predictions and comparisons store it as `KIND: COLUMN` or `KIND: COLUMN = CLASS`."""

    kind: str
    name: str
    positive: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.name}" + (f" = {self.positive}" if self.positive else "")

    @classmethod
    def decode(cls, stored: str) -> "Endpoint":
        kind, _, rest = stored.partition(": ")
        name, _, positive = rest.partition(" = ")
        return cls(kind, name, positive)


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """`values` has a row for each of `patients`. `options` would read this outcome again from the same tables."""

    name: str
    patients: pd.Index
    values: NDArray[Any]
    options: OutcomeOptions
    excluded: Exclusions
    stratum: Ints | None = field(default=None, kw_only=True)  # metrics and models compare patients only within one

    kind: ClassVar[str]
    loss: ClassVar[str]
    metric_name: ClassVar[str]
    metric_meaning: ClassVar[str] = (
        "the chance that a model ranks two patients in the right order: 0.5 is a coin’s toss and 1 is perfect"
    )
    metric_range: ClassVar[tuple[float, float]] = (0, 1)
    chance: ClassVar[float] = 0.5  # the metric of a useless score
    by_rank: ClassVar[bool] = False  # the metric needs only the order of one score
    takes_threshold: ClassVar[bool] = False
    scores_are_probabilities: ClassVar[bool] = False
    has_class_scores: ClassVar[bool] = False  # a score has a column for each class
    events_name: ClassVar[str] = "events"
    max_strata: ClassVar[int] = 100  # where each needs a column of the design

    # The patients

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, rows: Ints | Flags) -> Self:
        """The outcome of the patients at `rows`, in that order."""
        stratum = None if self.stratum is None else self.stratum[rows]
        return replace(self, patients=self.patients[rows], values=self.values[rows], stratum=stratum)

    def among(self, patients: pd.Index) -> Self:
        return self.take(self.patients.isin(patients))

    def only(self, patients: Iterable[str], reason: str) -> Self:
        """Keep `patients`, in the outcome's order, and count the others under `reason`."""
        return self.without({reason: list(self.patients.difference(list(patients)))})

    def without(self, exclusions: Exclusions) -> Self:
        gone = self.patients.isin([patient for patients in exclusions.values() for patient in patients])
        return replace(self.take(~gone), excluded=merged(self.excluded, exclusions))

    def stratified(self, labels: ArrayLike | None) -> Self:
        """Compare patients only with those who share their label, and any stratum that they already have.

        `labels` is a Series by patient, or has one value for each patient in order. None changes nothing.
        """
        if labels is None:
            return self
        values = labels[self.patients] if isinstance(labels, pd.Series) else labels
        codes = np.unique(np.asarray(values, str), return_inverse=True)[1]
        return replace(self, stratum=codes if self.stratum is None else self.stratum * (codes.max() + 1) + codes)

    def unstratified(self) -> Self:
        return replace(self, stratum=None)

    @cached_property
    def strata_codes(self) -> Ints | None:
        """Each patient's stratum, numbered from 0 without gaps."""
        return None if self.stratum is None else np.unique(self.stratum, return_inverse=True)[1]

    def observed(self) -> pd.DataFrame:
        """Each patient's outcome as text, by which a later table can be told to hold the same people."""
        texts = [" ".join(f"{value:.6g}" for value in row) for row in self.values.reshape(len(self), -1)]
        return pd.DataFrame({"patient_id": self.patients, "observed": texts})

    @abstractmethod
    def fold_keys(self) -> tuple[Ints, Floats]:
        """What folds are balanced on: each patient's group, and the value that orders patients within it."""

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The size of each group that every fold needs a member of, by the group's name in the plural."""

    def quantities(self) -> dict[str, Floats]:
        """The outcome's own numbers, for a table of the cohort."""
        return {}

    def groups(self) -> dict[str, Flags]:
        """The groups that a table of the cohort describes apart."""
        return {}

    @property
    def events(self) -> int | None:
        """The number of events or positives, where the outcome has them."""
        return None

    @property
    def follow_up(self) -> FollowUp | None:
        """Times and statuses, where the outcome has them."""
        return None

    # What a score of it claims

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.kind, self.name)

    @property
    def description(self) -> str:
        """The `endpoint` as files store it."""
        return str(self.endpoint)

    @property
    def subject(self) -> str:
        """The outcome as a sentence names it."""
        return self.name

    @property
    def definition(self) -> str:
        """The outcome as a section on methods states it."""
        return f"“{self.subject}”"

    @property
    def score_classes(self) -> tuple[str, ...]:
        """The classes that a score has a column for; none where a score is one number."""
        return ()

    def sign_of(self, predicts: Endpoint | None) -> int | None:
        """How a score trained on `predicts` (None if unknown) should go with this outcome.

        1 is upwards and -1 downwards; 0 means that it is about something else, None that only the user can tell.
        """
        return int(predicts is None or name_key(str(predicts)) == name_key(self.description))

    def is_like(self, predicts: Endpoint, classes: Sequence[str]) -> bool:
        """Whether a model of that endpoint could be applied here, under whatever column name."""
        same_classes = list(map(category_key, classes)) == list(map(category_key, self.score_classes))
        return predicts.kind == self.kind and same_classes and self.sign_of(predicts) != -1

    # Its model

    @abstractmethod
    def model(self) -> Family:
        """The regression model that suits it, within its strata."""

    @abstractmethod
    def predictors(self) -> Floats:
        """The columns, (n, k), that stand for the outcome in a model that imputes covariates."""

    def causes(self) -> tuple["Outcome", ...]:
        """The outcomes whose models together predict this one, itself first."""
        return (self,)

    # Its metrics

    def metric(self, scores: ArrayLike) -> float:
        """Higher is better; NaN where these patients do not define it."""
        return float(self.weighted_metric(np.asarray(scores, float), np.ones((1, len(self))))[0])

    @abstractmethod
    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        """The metric for each row of `weights`, (..., draws, n). `scores` may have a leading axis of draws too."""

    def class_shares(self) -> dict[str, float]:
        return {}

    def pooled_measures(self, scores: Floats, shares: Mapping[str, float]) -> dict[str, float]:
        """What a run reports of its scores, the metric first. `shares` are the `class_shares` in training."""
        return {self.metric_name: self.metric(scores)}

    def time_axis(self, horizons: Sequence[str], unit: TimeUnit | None) -> TimeAxis:
        """The unit of time, and the horizons that the user typed."""
        if horizons or unit:
            raise UsageError("--horizon and --time-unit go with a survival outcome")
        return TimeAxis()

    def within_follow_up(self, axis: TimeAxis, note: Callable[[str], None]) -> TimeAxis:
        """Keep the horizons at which these patients can be judged, or else choose some."""
        return axis

    def horizons(self, axis: TimeAxis) -> list[Horizon]:
        """When a risk of the event can be judged; never if the outcome has no event."""
        return []

    def observed_risk(self, horizon: Horizon) -> Interval:
        """The share of these patients who have had the event."""
        return Interval()

    def as_prediction(
        self, scores: Floats, *, is_probability: bool, threshold: float | None = None, shares: Floats | None = None
    ) -> Prediction:
        """A score of this outcome as it stands, without any fitting."""
        return Prediction(scores, np.empty((len(self), 0)))

    def ranked_within(self, prediction: Prediction) -> Self:
        """The outcome whose strata hold the patients that `prediction` can rank against each other."""
        return self.stratified(prediction.folds)

    def ranking_at(self, prediction: Prediction, horizon: int) -> Floats:
        """What orders the patients by their risk at the horizon of this index."""
        return prediction.scores

    def measures(self, prediction: Prediction, horizons: Sequence[Horizon], weights: Floats) -> Iterator[Measure]:
        """All measures of a prediction, the metric first. Call it on the outcome that `ranked_within` gives."""
        yield Measure(self.metric_name, self.weighted_metric(prediction.scores, weights), self.metric_range)
        yield from self._further_measures(prediction, horizons, weights)
        for horizon, risk in zip(horizons, prediction.risks.T, strict=False):
            errors = (horizon.happened - risk) ** 2
            yield Measure(f"Brier score{horizon.at}", metrics.mean(errors, weights * horizon.weights))

    @abstractmethod
    def _further_measures(
        self, prediction: Prediction, horizons: Sequence[Horizon], weights: Floats
    ) -> Iterator[Measure]: ...

    def paired_test(self, first: Floats, second: Floats, widening: float) -> dict[str, float]:
        """Columns of a closed-form test between two scores, where the metric has one."""
        return {}

    def one_against_rest(self) -> dict[str, Flags]:
        """Who has each of the `score_classes`."""
        return {}

    @property
    def predicted_quantity(self) -> Floats | None:
        """The values that a score should equal, where it predicts a number."""
        return None


def stated(table: PatientTable, column: str, values: pd.Series) -> pd.Series:
    """The column's values without the missing ones, which must not be all."""
    if values.isna().all():
        raise DataError(f"{table.describe(column)} has no value for any of these {len(values):,} patients")
    return values.dropna()


def numbered(count: int) -> pd.Index:
    """Ids for patients who come as rows of arrays."""
    return pd.Index([str(row) for row in range(count)], dtype=object)
