"""The fast path that a head may offer: one object holds a group of independent models, so that splits train at once.

Every parameter has the model as its first axis. Shapes name `g` models, `b` bags, `k` patches, `d` features, `h`
hidden units and `c` outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache.encoders.optimize import cpu

# Attention that can sharpen quickly finds a few telling patches before the head has learnt its patients by heart.
ATTENTION_GAIN = 8
# Below these sizes, preparing a product for oneDNN costs more than it saves.
ONEDNN_ROWS = 1536
ONEDNN_INPUTS = 128
# With so few outputs, MKL is three times as fast on the transposed product.
FEW_OUTPUTS = 4


class GroupRNG:
    """One random stream for each model, so that no model depends on the others in its group."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __len__(self) -> int:
        return len(self._generators)

    def uniform(self, *shape: int) -> Tensor:
        """Draw (g, *shape) values between 0 and 1."""
        return torch.stack([torch.rand(shape, generator=generator) for generator in self._generators])


@dataclass(frozen=True)
class Standardisation:
    """What each model subtracts from the features, and then multiplies them by."""

    centre: Tensor  # (g, 1, d)
    factor: Tensor  # (g, d, 1)

    def apply(self, values: Tensor) -> Tensor:
        """Standardise (g, ..., d) values."""
        return ((values.flatten(1, -2) - self.centre) * self.factor.mT).view_as(values)


def product(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply (g, n, inputs) values by (g, inputs, outputs) weights, through the faster library, and add a bias."""
    if values.dtype != weight.dtype:  # converted a part at a time, a large bag stays in the CPU's cache
        return torch.cat([product(part.to(weight.dtype), weight, bias) for part in values.split(2048, 1)], 1)
    models, rows, inputs = values.shape
    if weight.shape[-1] <= FEW_OUTPUTS and values.is_cpu and rows * inputs > 2**13:
        result = (weight.mT.contiguous() @ values.mT).mT
        return result if bias is None else result + bias
    large = models == 1 and rows >= ONEDNN_ROWS and inputs >= ONEDNN_INPUTS and weight.shape[-1] >= 16
    # A 1×1 convolution is the only product of oneDNN that torch differentiates. torch hands it back to MKL unless it
    # has 16 images or is dilated, which changes nothing for one pixel but makes the gradient slow.
    images = 16 if rows % 16 == 0 else 1
    suits = images == 16 or not (torch.is_grad_enabled() and weight.requires_grad)
    if not (large and suits and values.is_cpu and cpu.has_onednn() and cpu.is_amd()):
        return values @ weight if bias is None else torch.baddbmm(bias, values, weight)
    pixels = values.reshape(images, 1, -1, inputs).permute(0, 3, 1, 2)
    kernel = weight[0].T[:, :, None, None]
    result = functional.conv2d(pixels, kernel, None if bias is None else bias[0, 0], dilation=1 if images == 16 else 2)
    return result.permute(0, 2, 3, 1).reshape(1, rows, -1)


class GroupLinear(nn.Module):
    """A linear layer for each model. `gain` scales the initial weights; at 1 the layer keeps its input's variance."""

    def __init__(self, rng: GroupRNG, inputs: int, outputs: int, *, gain: float = 0.5) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * rng.uniform(inputs, outputs) - 1) * gain * (3 / inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(len(rng), 1, outputs))

    def folded(self, standardisation: Standardisation | None) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias with a standardisation folded in, so that it costs nothing."""
        if standardisation is None:
            return self.weight, self.bias
        weight = self.weight * standardisation.factor
        return weight, self.bias - standardisation.centre @ weight

    def forward(self, values: Tensor, standardisation: Standardisation | None = None) -> Tensor:
        """Apply the layer to (g, ..., inputs) values."""
        return product(values.flatten(1, -2), *self.folded(standardisation)).unflatten(1, values.shape[1:-1])


class GroupedHead(nn.Module, ABC):
    """A head that holds a model for each stream of `rng`. Without one it is a plain head, seeded by torch."""

    takes_float16 = False  # it reads the features only through `product`

    def __init__(
        self, *, width: int, outputs: int, hidden: int, dropout: float = 0.0, rng: GroupRNG | None = None
    ) -> None:
        super().__init__()
        self.rng = rng or GroupRNG([int(torch.randint(2**31, ()))])
        self.dropout = dropout
        self.build(width, outputs, hidden)

    @abstractmethod
    def build(self, width: int, outputs: int, hidden: int) -> None:
        """Make the layers, drawing their weights from `self.rng`."""

    @abstractmethod
    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        """Take (g, b, k, d) features that are yet to be standardised to (g, b, c) outputs and (g, b, k) attention.

        `mask` is true for a bag's patches, which come first, and false for the padding after them.
        """

    def forward(self, features: Tensor, mask: Tensor, coords: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Apply the only model to a plain batch of (b, k, d) features."""
        outputs, attention = self.forward_group(
            features[None], mask[None], None if coords is None else coords[None], None
        )
        return outputs[0], attention[0]

    @property
    def drops(self) -> bool:
        return self.training and self.dropout > 0

    def dropped(self, values: Tensor) -> Tensor:
        """Apply dropout while training."""
        if not self.drops:
            return values
        kept = self.rng.uniform(*values.shape[1:]).to(values.device) >= self.dropout
        return values * kept / (1 - self.dropout)


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Take the softmax over the last axis, giving nothing to the padding."""
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)


def masked_peaks(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return each unit's maximum over each bag of (g, b, k, h) values, and the patch that has it."""
    if not mask.all():
        values = values.masked_fill(~mask.unsqueeze(-1), -torch.inf)
    # As pooling over a channels-last image, it is five times as fast as `max`.
    images = values.flatten(0, 1).unsqueeze(2).permute(0, 3, 1, 2)
    peaks, winners = functional.max_pool2d(images, (mask.shape[-1], 1), return_indices=True)
    return peaks.reshape(*mask.shape[:2], -1), winners.reshape(*mask.shape[:2], -1)


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Sum (..., k, h) values with (..., k) weights."""
    return (weights.unsqueeze(-2) @ values).squeeze(-2)


def masked_mean(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of each bag of (g, b, k, h) values, and each patch's share in it."""
    shares = mask / mask.sum(-1, keepdim=True)
    return (values.squeeze(2) if values.shape[2] == 1 else weighted_sum(shares, values)), shares
