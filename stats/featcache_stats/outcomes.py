"""Outcomes. Each knows its patients, its loss, its metric and how it stratifies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from featcache_stats import metrics
from featcache_stats.api import OutcomeOptions
from featcache_stats.clinical.cells import category_key, name_key, polarity, spellings
from featcache_stats.clinical.patients import Exclusions, merged
from featcache_stats.common.arrays import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """`values` has a row for each of `patients`. `options` would read this outcome again from the same tables."""

    name: str
    patients: pd.Index
    values: NDArray[Any]
    options: OutcomeOptions
    excluded: Exclusions

    kind: ClassVar[str]
    loss: ClassVar[str]
    metric_name: ClassVar[str]
    metric_range: ClassVar[tuple[float, float]] = (0, 1)

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, rows: Ints | Flags) -> Self:
        """The outcome of the patients at `rows`, in that order."""
        return replace(self, patients=self.patients[rows], values=self.values[rows])

    def among(self, patients: pd.Index) -> Self:
        return self.take(self.patients.isin(patients))

    def only(self, patients: Iterable[str], reason: str) -> Self:
        """Keep `patients`, in the outcome's order, and count the others under `reason`."""
        return self.without({reason: list(self.patients.difference(list(patients)))})

    def without(self, exclusions: Exclusions) -> Self:
        gone = self.patients.isin([each for patients in exclusions.values() for each in patients])
        return replace(self.take(~gone), excluded=merged(self.excluded, exclusions))

    @property
    def description(self) -> str:
        """What a score of this outcome predicts, in the form that `scores.Scores.predicts` holds."""
        return f"{self.kind}: {self.name}"

    @property
    def subject(self) -> str:
        """The outcome as a sentence names it."""
        return self.name

    def sign_of(self, predicts: str | None) -> int | None:
        """How a score trained on `predicts` (None if unknown) should go with this outcome.

        1 is upwards and -1 downwards; 0 means that it is about something else, None that only the user can tell.
        """
        return int(predicts is None or name_key(predicts) == name_key(self.description))

    def is_like(self, predicts: str, classes: Sequence[str]) -> bool:
        """Whether a model of the outcome so described could be applied here, under whatever column name."""
        same_classes = list(map(category_key, classes)) == list(map(category_key, self.score_classes))
        return predicts.startswith(f"{self.kind}:") and same_classes and self.sign_of(predicts) != -1

    def observed(self) -> pd.DataFrame:
        """Each patient's outcome as text, by which a later table can be told to hold the same people."""
        texts = [" ".join(f"{each:.6g}" for each in row) for row in self.values.reshape(len(self), -1)]
        return pd.DataFrame({"patient_id": self.patients, "observed": texts})

    def metric(self, scores: ArrayLike) -> float:
        """Higher is better; NaN where these patients do not define it."""
        return float(self.weighted_metric(np.asarray(scores, float), np.ones((1, len(self))))[0])

    @abstractmethod
    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        """The metric for each row of `weights`, (draws, n). `scores` may have a leading axis of draws too."""

    @abstractmethod
    def strata(self) -> tuple[Ints, Floats]:
        """Each patient's stratum, and the value that orders patients within it."""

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
    def score_classes(self) -> tuple[str, ...]:
        """The classes that a score has a column for; none where a score is one number."""
        return ()


@dataclass(frozen=True, eq=False)
class Survival(Outcome):
    """`values` is (n, 2): the time, and 1 for the event. A score is a risk."""

    kind = "survival"
    loss = "cox"
    metric_name = "C-index"

    @property
    def time(self) -> Floats:
        return self.values[:, 0]

    @property
    def event(self) -> Flags:
        return self.values[:, 1] == 1

    @property
    def events(self) -> int:
        return int(self.event.sum())

    @property
    def subject(self) -> str:
        return "the time to the event"

    def sign_of(self, predicts: str | None) -> int:
        """The risk of one endpoint is a risk of any other."""
        return int(predicts is None or predicts.startswith(f"{self.kind}:"))

    def still_followed(self, times: Floats, *, before: bool = False) -> Floats:
        """The Kaplan-Meier chance of being uncensored at `times`, or just `before`. In a tie, events come first."""
        lost_at, lost = np.unique(self.time[~self.event], return_counts=True)
        later = len(self) - np.searchsorted(np.sort(self.time), lost_at, side="right")
        curve = np.r_[1, np.cumprod(later / (later + lost))]
        return curve[np.searchsorted(lost_at, times, side="left" if before else "right")]

    def quantities(self) -> dict[str, Floats]:
        return {"time to the event or last contact": self.time}

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.c_index(self.time, self.event, scores, weights)

    def strata(self) -> tuple[Ints, Floats]:
        return (~self.event).astype(np.int64), self.time

    def counts(self) -> dict[str, int]:
        return {"events": self.events}

    def groups(self) -> dict[str, Flags]:
        return {"Event": self.event, "Censored": ~self.event}


@dataclass(frozen=True, eq=False)
class Classes(Outcome):
    """`values` is (n,): indices into `classes`. Scores are (n, classes) probabilities."""

    classes: tuple[str, ...]

    kind = "multiclass"
    loss = "cross_entropy"
    metric_name = "macro AUC"

    @property
    def score_classes(self) -> tuple[str, ...]:
        return self.classes

    def sign_of(self, predicts: str | None) -> int | None:
        """The names of the score's columns say which classes it is about."""
        return int(predicts is None or predicts.startswith(f"{self.kind}:"))

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.macro_auc(self.values, scores, weights)

    def strata(self) -> tuple[Ints, Floats]:
        return self.values, np.zeros(len(self))

    def counts(self) -> dict[str, int]:
        return {
            f'patients of class "{name}"': int((self.values == index).sum()) for index, name in enumerate(self.classes)
        }

    def groups(self) -> dict[str, Flags]:
        return {f"{self.name} = {name}": self.values == index for index, name in enumerate(self.classes)}

    def shares(self) -> Floats:
        return np.bincount(self.values, minlength=len(self.classes)) / len(self)

    def call(self, scores: Floats, shares: Floats) -> Ints:
        """Name the class whose probability is highest against its share in training, which maximises the UAR."""
        return (scores / shares).argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Binary(Classes):
    """`classes` is (negative, positive). A score is (n,), and rises with the chance of the positive class."""

    assumed: bool = False  # neither the user nor the words say which class is positive

    kind = "binary"
    metric_name = "AUC"

    @property
    def description(self) -> str:
        return f"{self.kind}: {self.subject}"

    @property
    def subject(self) -> str:
        return f"{self.name} = {self.classes[1]}"

    def sign_of(self, predicts: str | None) -> int | None:
        if predicts is None:
            return None if self.assumed else 1
        label, _, positive = predicts.partition(" = ")
        if name_key(label) != name_key(f"{self.kind}: {self.name}"):
            return 0
        for sign, name in zip((-1, 1), self.classes, strict=True):
            if not set(spellings(positive)).isdisjoint(spellings(name)):
                return sign
        meaning = polarity(positive)  # the same column coded another way, such as 1 for "Mutant"
        if meaning is None or self.assumed or (own := polarity(self.classes[1])) is None:
            return 0
        return 1 if meaning == own else -1

    @property
    def score_classes(self) -> tuple[str, ...]:
        return ()

    @property
    def events(self) -> int:
        return int(self.values.sum())

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.auc(self.values == 1, scores, weights)

    def call(self, scores: Floats, shares: Floats) -> Ints:
        return (scores >= shares[1]).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Numeric(Outcome):
    """`values` is (n,). A score is the predicted value."""

    kind = "numeric"
    loss = "squared_error"
    metric_name = "R²"
    metric_range = (-np.inf, 1)

    def quantities(self) -> dict[str, Floats]:
        return {self.name: self.values}

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.r_squared(self.values, scores, weights)

    def strata(self) -> tuple[Ints, Floats]:
        return np.zeros(len(self), np.int64), self.values

    def counts(self) -> dict[str, int]:
        return {"pairs of patients": len(self) // 2}
