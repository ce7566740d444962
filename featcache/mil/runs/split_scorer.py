"""One split's trained heads, applied to bags and to single patches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from featcache.mil.data.bags import Bags, Pick
from featcache.mil.data.batches import fetch, sample
from featcache.mil.heads.registry import HeadSpec
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.models import Member, SplitModel
from featcache.mil.training.objectives import OBJECTIVES
from featcache.mil.training.scoring import scores_of, whole_bag_outputs
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError

PATCHES_AT_ONCE = 2048


@dataclass(frozen=True)
class SplitScorer:
    """A split's model, with the run's head, configurations and loss, which say how to read its weights."""

    model: SplitModel
    head: HeadSpec
    configs: Sequence[TrainingConfig]
    loss: str

    def bag_scores(self, sets: Sequence[Bags], places: Sequence[int], means_of: Callable[[Bags], Bags]) -> Floats:
        """Score the bags at `places`. `means_of` averages a set's bags, so that splits can share that work."""
        members = self.model.members
        scores = []
        for member in members:
            bags = sets[self.configs[member.candidate].feature_set]
            if self._spec(member).averages and not self.head.averages:
                bags = means_of(bags)
            head = self._network(member, bags.device)
            outputs = whole_bag_outputs(head, bags, np.array([places]))
            scores.append(scores_of(head, OBJECTIVES[self.loss], outputs)[0])
        return np.tensordot([member.share for member in members], scores, 1)

    @torch.no_grad()
    def patch_scores(self, bags: Bags, places: Sequence[int], feature_set: int) -> Floats:
        """Score each patch of the bags at `places`, one bag after another, by the heads on one feature set."""
        members, shares = self._members_on(feature_set)
        heads = [self._network(member, bags.device) for member in members]
        sizes = bags.sizes[list(places)]
        owners = np.repeat(places, sizes)
        rows = np.concatenate([np.arange(size) for size in sizes])
        pieces = np.array_split(np.arange(len(rows)), -(-len(rows) // PATCHES_AT_ONCE))
        scores = [
            np.tensordot(shares, [self._alone(head, patches) for head in heads], 1)
            for patches in bags.features(Pick(owners[piece], rows[piece]) for piece in pieces)
        ]
        return np.concatenate(scores)

    @torch.no_grad()
    def patch_values(self, bags: Bags, feature_set: int) -> tuple[Floats, Floats | None]:
        """Give the score and any attention of each patch of the only bag, by the heads on one feature set.

        Attention is that of the heads that tell patches apart.
        """
        members, shares = self._members_on(feature_set)
        heads = [self._network(member, bags.device) for member in members]
        (whole,) = fetch(bags, [sample(bags, np.zeros((1, 1), np.intp), None)])
        scores = np.tensordot(shares, [self._alone(head, whole.features[0, 0]) for head in heads], 1)
        attending = [place for place, head in enumerate(heads) if self.head.averages or not head.spec.averages]
        attention = [heads[place](whole.features, whole.mask, whole.coords)[1] for place in attending]
        if attention[0] is None:
            return scores, None
        weights = [values[0, 0].cpu().double().numpy() for values in attention]
        return scores, np.average(weights, axis=0, weights=shares[attending])

    def _members_on(self, feature_set: int) -> tuple[list[Member], Floats]:
        """Give the members on one set, with shares that add up to as much as the whole model's."""
        everyone = self.model.members
        members = [member for member in everyone if self.configs[member.candidate].feature_set == feature_set]
        shares = np.array([member.share for member in members])
        return members, shares * sum(member.share for member in everyone) / shares.sum()

    def _alone(self, head: ScaledHead, patches: Tensor) -> Floats:
        """Score each of (n, d) patches as a bag by itself."""
        outputs = []
        for features in patches[None, :, None].split(PATCHES_AT_ONCE, dim=1):
            mask = features.new_ones(features.shape[:-1], dtype=torch.bool)
            coords = features.new_zeros(*mask.shape, 2) if self.head.uses_coords else None
            outputs.append(head(features, mask, coords)[0])
        return scores_of(head, OBJECTIVES[self.loss], torch.cat(outputs, dim=1))[0]

    def _spec(self, member: Member) -> HeadSpec:
        return self.head.member(self.configs[member.candidate].head)

    def _network(self, member: Member, device: torch.device) -> ScaledHead:
        config = self.configs[member.candidate]
        head = ScaledHead(
            self._spec(member), width=member.weights["centre"].shape[-1], outputs=member.weights["shift"].shape[-1],
            hidden=config.hidden, dropout=config.dropout, seeds=[0],
        )  # fmt: skip
        try:
            head.load_state_dict(member.weights)
        except RuntimeError as error:
            raise DataError(f'the weights do not fit head "{self.head.name}" as it is now: {error}') from None
        return head.to(device).eval()
