"""Jiang et al.'s head: the bag's mean, then one hidden layer."""

from torch import Tensor

from featcache.mil.heads.grouped import GroupedHead, GroupLinear, Standardisation, masked_mean


class MeanHead(GroupedHead):
    def build(self, width: int, outputs: int, hidden: int) -> None:
        self.project = GroupLinear(self.rng, width, hidden)
        self.output_layer = GroupLinear(self.rng, hidden, outputs)

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        mean, shares = masked_mean(features, mask)
        return self.output_layer(self.dropped(self.project(mean, standardisation).relu())), shares
