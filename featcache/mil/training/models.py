"""The model of a split: one trained head, or a weighted sum of the scores of several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from featcache.mil.training.loop import LearningCurve
from featcache_stats.common.arrays import Floats


@dataclass(frozen=True)
class Member:
    """One trained head in a split's model."""

    candidate: int  # the place of its configuration
    share: float  # the factor on its score
    weights: dict[str, Tensor]


@dataclass(frozen=True)
class SplitModel:
    """The model of one split, and its scores for that split's validation and test patients.

    One that combines heads has the `candidate` and the `curve` of the head with the largest share.
    """

    number: int  # of the split, from 1
    weights: dict[str, Tensor]  # if it combines heads, each name begins with a member's candidate, as in "3.centre"
    encoder_weights: dict[str, Tensor]  # empty unless the encoder was tuned
    candidate: int  # the configuration that did best on the validation patients
    curve: LearningCurve
    validation_scores: Floats
    test_scores: Floats

    @property
    def members(self) -> list[Member]:
        if "centre" in self.weights:
            return [Member(self.candidate, 1.0, self.weights)]
        parts: dict[int, dict[str, Tensor]] = {}
        for name, value in self.weights.items():
            candidate, _, rest = name.partition(".")
            parts.setdefault(int(candidate), {})[rest] = value
        return [Member(candidate, own.pop("share").item(), own) for candidate, own in sorted(parts.items())]


def weighted(models: Sequence[SplitModel], shares: Floats) -> SplitModel:
    """Make one model of the single heads of a split."""
    weights = {
        f"{model.candidate}.{name}": value
        for model, share in zip(models, shares, strict=True)
        for name, value in {**model.weights, "share": torch.tensor(share, dtype=torch.float64)}.items()
    }
    return replace(
        models[int(shares.argmax())],
        weights=weights,
        validation_scores=np.tensordot(shares, [model.validation_scores for model in models], 1),
        test_scores=np.tensordot(shares, [model.test_scores for model in models], 1),
    )
