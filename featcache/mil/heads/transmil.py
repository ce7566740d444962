"""Shao et al.'s TransMIL: a class token, two attention layers, and a convolutional position encoding between them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache.mil.heads.grouped import (
    ATTENTION_GAIN,
    GroupedHead,
    GroupLinear,
    GroupRNG,
    Standardisation,
    masked_softmax,
    weighted_sum,
)

ATTENTION_HEADS = 4
LANDMARKS = 128
KERNELS = (7, 5, 3)


def _normalised(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


def _by_head(tokens: Tensor) -> Tensor:
    """(g, b, k, h) to (g × b, heads, k, h / heads)."""
    return tokens.flatten(0, 1).unflatten(-1, (ATTENTION_HEADS, -1)).transpose(1, 2)


def _rows(tokens: Tensor, index: Tensor) -> Tensor:
    return tokens.gather(2, index.unsqueeze(-1).expand(*index.shape, tokens.shape[-1]))


class _Attention(nn.Module):
    def __init__(self, rng: GroupRNG, hidden: int, *, query_gain: float = 0.5) -> None:
        super().__init__()
        self.query = GroupLinear(rng, hidden, hidden, gain=query_gain)
        self.key = GroupLinear(rng, hidden, hidden)
        self.value = GroupLinear(rng, hidden, hidden)
        self.mix = GroupLinear(rng, hidden, hidden)

    def among_landmarks(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Let each token attend to evenly spaced ones: all of a short bag, and a fixed number of a long one."""
        places = torch.arange(min(LANDMARKS, tokens.shape[2]), device=tokens.device)
        normal = _normalised(tokens)
        landmarks = _rows(normal, places * lengths.clamp(min=LANDMARKS) // LANDMARKS)
        mixed = functional.scaled_dot_product_attention(
            _by_head(self.query(normal)),
            _by_head(self.key(landmarks)),
            _by_head(self.value(landmarks)),
            attn_mask=(places < lengths).flatten(0, 1)[:, None, None],
        )
        return self.mix(mixed.transpose(1, 2).reshape(tokens.shape))

    def from_token(self, token: Tensor, patches: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Let the (g, b, 1, h) class token attend to every patch, and give its attention averaged over the heads."""
        normal = _normalised(patches)
        query = _by_head(self.query(_normalised(token)))
        logits = (query @ _by_head(self.key(normal)).mT).squeeze(2) * ATTENTION_GAIN / query.shape[-1] ** 0.5
        attention = masked_softmax(logits, mask.flatten(0, 1).unsqueeze(1))
        mixed = weighted_sum(attention, _by_head(self.value(normal))).reshape(token.shape)
        return self.mix(mixed), attention.mean(1).view(mask.shape)


class _PositionEncoding(nn.Module):
    """Lay each bag on a square of its own size, row by row, and add depthwise convolutions of it."""

    def __init__(self, rng: GroupRNG, hidden: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList((rng.uniform(hidden, size, size) - 0.5) / size**2 for size in KERNELS)

    def forward(self, patches: Tensor, mask: Tensor) -> Tensor:
        models, bags, count, hidden = patches.shape
        sides = mask.sum(-1, keepdim=True).sqrt().ceil().long()
        side = int(sides.max())
        places = torch.arange(count, device=patches.device)
        cells = torch.where(mask, places // sides * side + places % sides, 0)
        values = patches * mask.unsqueeze(-1)
        grid = values.new_zeros(models, bags, side * side, hidden)
        grid = grid.scatter_add(2, cells.unsqueeze(-1).expand_as(values), values)
        # Convolutions add up, so the three kernels are applied as one.
        reach = max(KERNELS) // 2
        padded = [functional.pad(kernel, [reach - kernel.shape[-1] // 2] * 4) for kernel in self.kernels]
        kernel = torch.stack(padded).sum(0)
        images = grid.permute(1, 2, 0, 3).reshape(bags, side, side, models * hidden).permute(0, 3, 1, 2)
        images = functional.conv2d(images, kernel.flatten(0, 1).unsqueeze(1), padding=reach, groups=models * hidden)
        return patches + _rows(images.reshape(bags, models, hidden, side * side).permute(1, 0, 3, 2), cells)


class TransMilHead(GroupedHead):
    """Time and memory are linear in the bag: the first layer has a bounded number of keys, and the last one query."""

    takes_float16 = True

    def build(self, width: int, outputs: int, hidden: int) -> None:
        rng = self.rng
        self.project = GroupLinear(rng, width, hidden)
        self.token = nn.Parameter(rng.uniform(1, 1, hidden) - 0.5)
        self.first = _Attention(rng, hidden)
        self.position = _PositionEncoding(rng, hidden)
        # It starts with even attention and no opinion, or it could learn to look away from the telling patches.
        self.second = _Attention(rng, hidden, query_gain=0.05)
        self.output_layer = GroupLinear(rng, hidden, outputs, gain=0)

    def forward_group(
        self, features: Tensor, mask: Tensor, coords: Tensor | None, standardisation: Standardisation | None
    ) -> tuple[Tensor, Tensor]:
        patches = self.project(features, standardisation).relu_()
        tokens = torch.cat([self.token.expand(-1, mask.shape[1], -1, -1), patches], dim=2)
        tokens = tokens + self.first.among_landmarks(tokens, mask.sum(-1, keepdim=True) + 1)
        token, patches = tokens.split([1, mask.shape[2]], dim=2)
        update, attention = self.second.from_token(token, self.position(patches, mask), mask)
        return self.output_layer(self.dropped(_normalised(token + update).squeeze(2))), attention
