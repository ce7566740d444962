"""The heads that pool a bag without regard to the order of its patches."""

import torch
from torch import Tensor, nn

from featcache.mil.heads.base import (
    ATTENTION_GAIN,
    GroupRNG,
    Head,
    Linear,
    Projection,
    Shape,
    masked_softmax,
    weighted_sum,
)


def _average(features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    shares = mask / mask.sum(-1, keepdim=True)
    return (features.squeeze(2) if features.shape[2] == 1 else weighted_sum(shares, features)), shares


class LinearHead(Head):
    """A linear model on the bag's mean."""

    averages = True

    def __init__(self, shape: Shape, dice: GroupRNG) -> None:
        super().__init__(shape, dice)
        self.project = Projection(dice, shape.width, shape.outputs, gain=0)
        self.decide = nn.Identity()

    def pool(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        mean, shares = _average(features, mask)
        return self.project(mean), shares


class MeanHead(Head):
    """Jiang et al.: the bag's mean, then one hidden layer."""

    averages = True

    def __init__(self, shape: Shape, dice: GroupRNG) -> None:
        super().__init__(shape, dice)
        self.project = Projection(dice, shape.width, shape.hidden)
        self.decide = Linear(dice, shape.hidden, shape.outputs)

    def pool(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        mean, shares = _average(features, mask)
        return self.project(mean).relu(), shares


class MaxHead(Head):
    """One hidden layer on each patch, then each unit's maximum over the bag."""

    drifts = True

    def __init__(self, shape: Shape, dice: GroupRNG) -> None:
        super().__init__(shape, dice)
        self.project = Projection(dice, shape.width, shape.hidden)
        self.decide = Linear(dice, shape.hidden, shape.outputs)

    def pool(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        peaks, winners = self.project(features).masked_fill(~mask.unsqueeze(-1), -torch.inf).max(2)
        shares = peaks.new_zeros(mask.shape).scatter_add(-1, winners, torch.full_like(peaks, 1 / peaks.shape[-1]))
        return peaks.relu(), shares


class AttentionHead(Head):
    """Ilse et al.'s gated attention, over one hidden layer on each patch.

    The gates see how a patch differs from the mean of its bag, so that a slide's stain does not steer them.
    """

    def __init__(self, shape: Shape, dice: GroupRNG) -> None:
        super().__init__(shape, dice)
        half = shape.hidden // 2
        self.project = Projection(dice, shape.width, shape.hidden)
        self.gates = Linear(dice, shape.hidden, shape.hidden)
        self.attend = Linear(dice, half, 1)
        self.decide = Linear(dice, shape.hidden, shape.outputs)
        # Units start in pairs that cancel. A model that began by misjudging the telling patches would learn to look
        # away from them, and never see them again.
        with torch.no_grad():
            self.project.weight[..., half:] = self.project.weight[..., :half]
            self.decide.weight[:, half:] = -self.decide.weight[:, :half]

    def pool(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        patches = self.project(features).relu_()
        content, gate = self.gates(patches - _average(patches, mask)[0].unsqueeze(2)).chunk(2, dim=-1)
        attention = masked_softmax(ATTENTION_GAIN * self.attend(content.tanh() * gate.sigmoid()).squeeze(-1), mask)
        return weighted_sum(attention, patches), attention
