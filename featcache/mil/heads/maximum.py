"""Max pooling: one hidden layer on each patch, then each unit's maximum over the bag."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from featcache.mil.heads.grouped import GroupedHead, GroupLinear, Standardisation, masked_peaks, product


class _ProjectedPeaks(torch.autograd.Function):
    """The `masked_peaks` of fixed features times weights. A unit's gradient needs only one patch of each bag."""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        peaks, winners = masked_peaks(product(features.flatten(1, 2), weight).unflatten(1, mask.shape[1:]), mask)
        context.save_for_backward(features, winners)
        context.mark_non_differentiable(winners)
        return peaks, winners

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor, None]:
        features, winners = context.saved_tensors
        models, bags, patches, width = features.shape
        rows = winners + patches * torch.arange(models * bags, device=winners.device).view(models, bags, 1)
        by_unit = functional.embedding_bag(
            rows.mT.flatten(0, 1), features.flatten(0, 2), mode="sum", per_sample_weights=gradients[0].mT.flatten(0, 1)
        )
        return None, by_unit.view(models, -1, width).mT, None


class MaxHead(GroupedHead):
    """A patch's attention is the share of units in which it has the maximum."""

    takes_float16 = True

    def build(self, width: int, outputs: int, hidden: int) -> None:
        self.project = GroupLinear(self.rng, width, hidden)
        self.output_layer = GroupLinear(self.rng, hidden, outputs)

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        if features.requires_grad:  # the encoder is being tuned
            peaks, winners = masked_peaks(self.project(features, standardisation), mask)
        else:
            weight, bias = self.project.folded(standardisation)
            peaks, winners = _ProjectedPeaks.apply(features, weight, mask)
            peaks = peaks + bias
        shares = peaks.new_zeros(mask.shape).scatter_add(-1, winners, torch.full_like(peaks, 1 / peaks.shape[-1]))
        return self.output_layer(self.dropped(peaks.relu())), shares
