"""Three or more classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcache_stats import metrics
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.metrics.predictions import Prediction
from featcache_stats.models.multinomial import Multinomial
from featcache_stats.outcomes.base import Endpoint
from featcache_stats.outcomes.classes import Classes


@dataclass(frozen=True, eq=False)
class Multiclass(Classes):
    """Scores are (n, classes) probabilities."""

    kind = "multiclass"
    metric_name = "macro AUC"
    has_class_scores = True

    @property
    def score_classes(self) -> tuple[str, ...]:
        return self.classes

    def sign_of(self, predicts: Endpoint | None) -> int:
        """The names of the score's columns say which classes it is about."""
        return int(predicts is None or predicts.kind == self.kind)

    def model(self) -> Multinomial:
        return Multinomial(self.values, self.strata_codes, self.classes)

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.macro_auc(self.values, scores, weights, self.strata_codes)

    def call(self, scores: Floats, shares: Floats) -> Ints:
        return (scores / shares).argmax(axis=1)

    def as_prediction(
        self, scores: Floats, *, is_probability: bool, threshold: float | None = None, shares: Floats | None = None
    ) -> Prediction:
        return Prediction(scores, np.empty((len(self), 0)), self.call(scores, np.ones(1) if shares is None else shares))

    def one_against_rest(self) -> dict[str, Flags]:
        return {name: self.values == index for index, name in enumerate(self.classes)}


def class_columns(probabilities: Floats, classes: Sequence[str]) -> dict[str, Any]:
    """Name the columns of a table of scores, where `score` is the highest probability."""
    by_class = {f"score_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return {"score": probabilities.max(1), "likeliest": np.array(classes)[probabilities.argmax(1)], **by_class}
