"""A vision transformer rewritten for inference, on a CPU or a GPU.

Layer scales are folded into the weights, tokens are projected by one matrix product, GELU is fused into the product
before it, the residual stream is updated in place, and the last block computes only the tokens that are read.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from featcache.encoders.networks import Network
from featcache.encoders.optimize import cpu
from featcache.encoders.optimize.anatomy import Affine, BlockParts, TransformerParts, kind_of, read_transformer
from featcache.encoders.optimize.linear import fastest_linear
from featcache.encoders.pooling import POOLINGS
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    from featcache.encoders.optimize import attention
else:
    attention = deferred("featcache.encoders.optimize.attention")

_GELUS = ("torch.GELU", "timm.GELU", "transformers.GELUActivation")


class AddNorm(nn.Module):
    """Adds an update to the residual stream, in place, and returns the stream's layer norm."""

    def __init__(self, norm: nn.LayerNorm, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = None if norm.weight is None else norm.weight.detach().to(dtype)
        self.bias = None if norm.bias is None else norm.bias.detach().to(dtype)
        self.eps = norm.eps

    def forward(self, stream: Tensor, update: Tensor | None) -> Tensor:
        if update is not None:
            stream.add_(update)
        return nn.functional.layer_norm(stream, stream.shape[-1:], self.weight, self.bias, self.eps)


class FusedBlock(nn.Module):
    """One block. If `class_only`, every token is attended to but only the first goes on."""

    def __init__(self, parts: BlockParts, dtype: torch.dtype, *, class_only: bool) -> None:
        super().__init__()
        self.heads = parts.heads
        self.class_only = class_only
        self.gated = parts.gated
        self.attention_norm = AddNorm(parts.attention_norm, _stream_type(dtype))
        self.mlp_norm = AddNorm(parts.mlp_norm, _stream_type(dtype))
        exact_gelu = kind_of(parts.activation) in _GELUS and getattr(parts.activation, "approximate", "none") == "none"
        fuses_gelu = exact_gelu and not parts.gated
        self.activation = nn.Identity() if fuses_gelu else parts.activation
        self.qkv = fastest_linear(parts.qkv, dtype)
        self.mix = fastest_linear(parts.mix, dtype)
        self.expand = fastest_linear(parts.expand, dtype, gelu=fuses_gelu)
        self.contract = fastest_linear(parts.contract, dtype)

    def forward(self, stream: Tensor, update: Tensor | None) -> tuple[Tensor, Tensor]:
        """Take and return the (n, tokens, width) residual stream, with an update that is yet to be added to it."""
        qkv = self.qkv(self.attention_norm(stream, update).flatten(0, 1))
        attended = self._attend(qkv.view(*stream.shape[:2], 3, self.heads, -1).to(stream.dtype))
        if self.class_only:
            stream = stream[:, :1].contiguous()
        hidden = self.expand(self.mlp_norm(stream, self.mix(attended).view(stream.shape)).flatten(0, 1))
        if self.gated:
            gate, value = hidden.chunk(2, dim=1)
            hidden = self.activation(gate).mul_(value)
        else:
            hidden = self.activation(hidden)
        return stream, self.contract(hidden).view(stream.shape)

    def _attend(self, qkv: Tensor) -> Tensor:
        """From (n, tokens, 3, heads, depth) to a row for each query."""
        count, tokens, _, heads, depth = qkv.shape
        if qkv.is_cpu and qkv.dtype == torch.float32 and not self.class_only and cpu.is_amd():
            attended = torch.empty(count, tokens, heads, depth)
            attention.attend(qkv.numpy(), depth**-0.5, attended.numpy())
        else:
            queries, keys, values = qkv.permute(2, 0, 3, 1, 4).unbind()
            queries = queries[:, :, :1] if self.class_only else queries
            attended = nn.functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2)
        return attended.reshape(-1, heads * depth)


class FusedTransformer(nn.Module):
    """It has timm's method names, multiplies in `dtype` and returns float32."""

    def __init__(self, parts: TransformerParts, dtype: torch.dtype, *, prefix_tokens: int, class_only: bool) -> None:
        super().__init__()
        self.num_prefix_tokens = prefix_tokens
        self.token_size = parts.projection.kernel_size
        self.offsets = parts.offsets.to(_stream_type(dtype))
        weight = parts.projection.weight.permute(0, 2, 3, 1).flatten(1)
        # An error in this layer reaches every other, and it is too small a share of the time to matter on a CPU.
        self.projection = fastest_linear(Affine(weight, weight.new_zeros(len(weight))), _stream_type(dtype))
        self.first_norm = copy.deepcopy(parts.first_norm).to(_stream_type(dtype))
        self.blocks = nn.ModuleList(
            FusedBlock(read(), dtype, class_only=class_only and read is parts.blocks[-1]) for read in parts.blocks
        )
        self.last_norm = parts.last_norm
        self.forward_head = parts.head

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        height, width = self.token_size
        cells = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 4, 5, 1)
        rows = cells.to(self.offsets.dtype, memory_format=torch.contiguous_format).flatten(3).flatten(0, 2)
        stream = self.offsets.repeat(len(images), 1, 1)
        stream[:, self.num_prefix_tokens :] += self.projection(rows).unflatten(0, (len(images), -1))
        stream = self.first_norm(stream)
        update = None
        for block in self.blocks:
            stream, update = block(stream, update)
        return self.last_norm(stream.float().add_(update))


def _stream_type(dtype: torch.dtype) -> torch.dtype:
    """bfloat16 has too few digits for the residual stream, the layer norms and attention."""
    return torch.float32 if dtype == torch.bfloat16 else dtype


def fuse_transformer(network: Network, dtype: torch.dtype) -> Network | None:
    """Return a rewritten `network` on the same device, or None if its backbone is no plain vision transformer."""
    parts = read_transformer(network.backbone, network.side)
    if parts is None:
        return None
    if network.pooling == POOLINGS["model"]:
        class_only = parts.head_reads_class_token_only
    else:
        class_only = network.pooling.class_token and not network.pooling.patch_tokens
    prefix_tokens = int(network.backbone.num_prefix_tokens)  # type: ignore[arg-type]
    return network.with_backbone(FusedTransformer(parts, dtype, prefix_tokens=prefix_tokens, class_only=class_only))
