"""What outcomes of two and of more classes share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featcache_stats import metrics
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.metrics.predictions import Horizon, Measure, Prediction
from featcache_stats.outcomes.base import Outcome


@dataclass(frozen=True, eq=False)
class Classes(Outcome):
    """`values` is (n,): indices into `classes`."""

    classes: tuple[str, ...]

    loss = "cross_entropy"
    scores_are_probabilities = True

    def fold_keys(self) -> tuple[Ints, Floats]:
        return self.values, np.zeros(len(self))

    def counts(self) -> dict[str, int]:
        return {
            f'patients of class "{name}"': int((self.values == index).sum()) for index, name in enumerate(self.classes)
        }

    def groups(self) -> dict[str, Flags]:
        return {f"{self.name} = {name}": self.values == index for index, name in enumerate(self.classes)}

    def predictors(self) -> Floats:
        return np.eye(len(self.classes))[self.values, 1:]

    def shares(self) -> Floats:
        return np.bincount(self.values, minlength=len(self.classes)) / len(self)

    def class_shares(self) -> dict[str, float]:
        return dict(zip(self.classes, self.shares().tolist(), strict=True))

    @abstractmethod
    def call(self, scores: Floats, shares: Floats) -> Ints:
        """Name the class whose probability is highest against its share in training, which maximises the UAR."""

    def pooled_measures(self, scores: Floats, shares: Mapping[str, float]) -> dict[str, float]:
        called = self.call(scores, np.array(list(shares.values())))
        found = metrics.class_metrics(self.values, called, len(self.classes), np.ones((1, len(self))))
        names = {"uar": "UAR", "f1": "F1", "accuracy": "accuracy"}
        return super().pooled_measures(scores, shares) | {name: float(found[key][0]) for key, name in names.items()}

    def _further_measures(
        self, prediction: Prediction, horizons: Sequence[Horizon], weights: Floats
    ) -> Iterator[Measure]:
        if prediction.called is not None:
            found = metrics.class_metrics(self.values, prediction.called, len(self.classes), weights)
            names = {"uar": "UAR", "f1": "macro F1", "accuracy": "accuracy"}
            yield from (Measure(name, found[key]) for key, name in names.items())
