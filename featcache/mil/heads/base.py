"""What all heads share. A head object holds a group of independent models, so that several splits train at once.

Every parameter and buffer has the model as its first axis. Shapes name `g` models, `b` bags, `k` patches, `d`
features, `h` hidden units and `c` outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

# Attention that can sharpen quickly finds a few telling patches before the head has learnt its patients by heart.
ATTENTION_GAIN = 8


@dataclass(frozen=True)
class Shape:
    """The sizes of a head: features of a patch, hidden units, and outputs for a patient."""

    width: int
    hidden: int
    outputs: int


class GroupRNG:
    """One random stream for each model, so that no model depends on the others in its group."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __len__(self) -> int:
        return len(self._generators)

    def uniform(self, *shape: int) -> Tensor:
        """Draw (g, *shape) values between 0 and 1."""
        return torch.stack([torch.rand(shape, generator=generator) for generator in self._generators])


class Linear(nn.Module):
    """A linear layer for each model. `gain` scales the initial weights; at 1 the layer keeps its input's variance."""

    def __init__(self, dice: GroupRNG, inputs: int, outputs: int, *, gain: float = 0.5) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * dice.uniform(inputs, outputs) - 1) * gain * (3 / inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(len(dice), 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return self._apply_to(values, self.weight, self.bias)

    @staticmethod
    def _apply_to(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.baddbmm(bias, values.flatten(1, -2), weight).unflatten(1, values.shape[1:-1])


class Projection(Linear):
    """The first layer, which also standardises the features. That is folded into the weights, and so costs nothing."""

    centre: Tensor  # (g, 1, d)
    factor: Tensor  # (g, d, 1)

    def __init__(self, dice: GroupRNG, inputs: int, outputs: int, *, gain: float = 0.5) -> None:
        super().__init__(dice, inputs, outputs, gain=gain)
        self.register_buffer("centre", torch.zeros(len(dice), 1, inputs))
        self.register_buffer("factor", torch.ones(len(dice), inputs, 1))

    def forward(self, values: Tensor) -> Tensor:
        weight = self.weight * self.factor
        return self._apply_to(values, weight, self.bias - self.centre @ weight)


class Head(nn.Module, ABC):
    """A group of models of one kind. A new kind sets `project` and `decide`, and defines `pool`."""

    averages: ClassVar[bool] = False  # it sees a bag only through its mean
    drifts: ClassVar[bool] = False  # its outputs are higher or lower for a whole bag than for a sample of it

    project: Projection
    decide: nn.Module
    sharpness: Tensor  # (g, 1, 1): a factor on the outputs, which calibrates them on the validation patients
    shift: Tensor  # (g, 1, c), like `scale`: they take each model's outputs to the scale that all models share
    scale: Tensor

    def __init__(self, shape: Shape, dice: GroupRNG) -> None:
        super().__init__()
        self.dice = dice
        self.dropout = 0.0
        self.register_buffer("sharpness", torch.ones(len(dice), 1, 1))
        self.register_buffer("shift", torch.zeros(len(dice), 1, shape.outputs))
        self.register_buffer("scale", torch.ones(len(dice), 1, shape.outputs))

    @abstractmethod
    def pool(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce (g, b, k, d) features to a vector a bag, and give each patch's share in it, (g, b, k).

        `mask` is true for a bag's patches, which come first, and false for the padding after them.
        """

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (g, b, c) outputs and the (g, b, k) attention, which sums to 1 over a bag."""
        pooled, attention = self.pool(features, mask)
        if not self.training:
            return self.decide(pooled) * self.sharpness, attention
        if self.dropout:
            kept = self.dice.uniform(*pooled.shape[1:]).to(pooled.device) >= self.dropout
            pooled = pooled * kept / (1 - self.dropout)
        return self.decide(pooled), attention


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Take the softmax over the last axis, giving nothing to the padding."""
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Sum (..., k, h) values with (..., k) weights."""
    return (weights.unsqueeze(-2) @ values).squeeze(-2)
