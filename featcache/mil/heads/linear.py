"""A linear model on the bag's mean."""

from torch import Tensor

from featcache.mil.heads.grouped import GroupedHead, GroupLinear, Standardisation, masked_mean


class LinearHead(GroupedHead):
    """With no hidden layer, dropout acts on the features."""

    def build(self, width: int, outputs: int, hidden: int) -> None:
        self.project = GroupLinear(self.rng, width, outputs, gain=0)

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        mean, shares = masked_mean(features, mask)
        if not self.drops:
            return self.project(mean, standardisation), shares
        standardised = mean if standardisation is None else standardisation.apply(mean)
        return self.project(self.dropped(standardised)), shares
