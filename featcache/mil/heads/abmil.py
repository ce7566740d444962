"""Ilse et al.'s gated attention, over one hidden layer on each patch."""

import torch
from torch import Tensor

from featcache.mil.heads.grouped import (
    ATTENTION_GAIN,
    GroupedHead,
    GroupLinear,
    Standardisation,
    masked_mean,
    masked_softmax,
    product,
    weighted_sum,
)


class AttentionHead(GroupedHead):
    """The gates see how a patch differs from the mean of its bag, so that a slide's stain does not steer them."""

    takes_float16 = True

    def build(self, width: int, outputs: int, hidden: int) -> None:
        half = hidden // 2
        self.project = GroupLinear(self.rng, width, hidden)
        self.gates = GroupLinear(self.rng, hidden, hidden)
        self.attend = GroupLinear(self.rng, half, 1)
        self.output_layer = GroupLinear(self.rng, hidden, outputs)
        # Units start in pairs that cancel. A model that began by misjudging the telling patches would learn to look
        # away from them, and never see them again.
        with torch.no_grad():
            self.project.weight[..., half:] = self.project.weight[..., :half]
            self.output_layer.weight[:, half:] = -self.output_layer.weight[:, :half]

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        patches = self.project(features, standardisation).relu()
        attention = masked_softmax(ATTENTION_GAIN * self._logits(patches, mask), mask)
        return self.output_layer(self.dropped(weighted_sum(attention, patches))), attention

    def _logits(self, patches: Tensor, mask: Tensor) -> Tensor:
        centred = (patches - masked_mean(patches, mask)[0].unsqueeze(2)).flatten(1, 2)
        content_weight, gate_weight = self.gates.weight.chunk(2, dim=-1)
        content_bias, gate_bias = self.gates.bias.chunk(2, dim=-1)
        # Half of tanh(x) is sigmoid(2x) - 1/2, which takes a third of the time.
        half_content = product(centred, 2 * content_weight, 2 * content_bias).sigmoid_() - 0.5
        gate = product(centred, gate_weight, gate_bias).sigmoid_()
        return 2 * self.attend(half_content * gate).view(mask.shape)
