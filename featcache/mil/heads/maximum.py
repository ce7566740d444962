"""Max pooling: one hidden layer on each patch, then each unit's maximum over the bag."""

import torch
from torch import Tensor

from featcache.mil.heads.grouped import GroupedHead, GroupLinear, Standardisation


class MaxHead(GroupedHead):
    """A patch's attention is the share of units in which it has the maximum."""

    def build(self, width: int, outputs: int, hidden: int) -> None:
        self.project = GroupLinear(self.rng, width, hidden)
        self.output_layer = GroupLinear(self.rng, hidden, outputs)

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        peaks, winners = self.project(features, standardisation).masked_fill(~mask.unsqueeze(-1), -torch.inf).max(2)
        shares = peaks.new_zeros(mask.shape).scatter_add(-1, winners, torch.full_like(peaks, 1 / peaks.shape[-1]))
        return self.output_layer(self.dropped(peaks.relu())), shares
