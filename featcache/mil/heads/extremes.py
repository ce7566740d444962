"""A linear model on how far a bag reaches along many random directions in which the training patches vary."""

import torch
from torch import Tensor

from featcache.mil.heads.grouped import GroupedHead, GroupLinear, Standardisation, masked_peaks, product

# The directions are mixtures of this many, which makes them cheap to apply to wide features.
BASIS = 64


class ExtremesHead(GroupedHead):
    """`training.closed_form` sets its weights. A patch's attention is the share of them that lies on its extremes."""

    takes_float16 = True

    def build(self, width: int, outputs: int, hidden: int) -> None:
        self.project = GroupLinear(self.rng, width, BASIS)
        self.mix = GroupLinear(self.rng, BASIS, hidden)
        self.output_layer = GroupLinear(self.rng, 2 * hidden, outputs)

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        basis = self.project(features, standardisation)
        along = product(basis.flatten(1, 2), self.mix.weight).unflatten(1, mask.shape[1:])
        forwards = masked_peaks(along, mask)
        backwards = masked_peaks(-along if along.requires_grad else along.neg_(), mask)
        reach, patches = (torch.cat(both, -1) for both in zip(forwards, backwards, strict=True))  # (g, b, 2h) each
        weights = self.output_layer.weight.abs().sum(-1).unsqueeze(1) + torch.finfo(reach.dtype).tiny
        shares = (weights / weights.sum(-1, keepdim=True)).expand_as(reach)
        return self.output_layer(reach), reach.new_zeros(mask.shape).scatter_add(-1, patches, shares)
