"""Rewriting a timm vision transformer to run in float16 throughout, with fewer passes over its activations.

On a fast GPU those passes, and autocast's conversions between them, take over a quarter of the time.
"""

import copy
import re
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from featcache.encoders.networks import Network

_LEAST_COSINE = 0.9999
# What the rewrite takes the layers of these names to be.
_PLAIN = {
    "": ["timm.VisionTransformer"],
    "patch_embed": ["timm.PatchEmbed"],
    "patch_embed.proj": ["torch.Conv2d"],
    r"blocks.\d+": ["timm.Block"],
    r"blocks.\d+.attn": ["timm.Attention"],
    r"blocks.\d+.mlp": ["timm.Mlp", "timm.GluMlp", "timm.SwiGLU"],
    r"blocks.\d+.(attn.proj|mlp.fc[12])": ["torch.Linear"],
    r"blocks.\d+.ls[12]": ["timm.LayerScale", "torch.Identity"],
}


class Autocast(nn.Module):
    """Any network in mixed precision."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, torch.float16):
            return self.network(pixels)


class TokenProjection(nn.Module):
    """A convolution whose stride is its size, as one matrix product. cuDNN is slow on three channels."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.size, self.bias = conv.kernel_size, conv.bias
        self.weight = nn.Buffer(conv.weight.permute(0, 2, 3, 1).flatten(1))

    def forward(self, images: Tensor) -> Tensor:
        height, width = self.size
        cells = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 4, 5, 1)
        rows = cells.to(self.weight.dtype, memory_format=torch.contiguous_format).flatten(3)
        return nn.functional.linear(rows, self.weight, self.bias).permute(0, 3, 1, 2)


class LinearGelu(nn.Module):
    """A linear layer that applies GELU as it writes. CUDA uses the tanh form, which is within 0.0005 of the exact."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        rows = torch._addmm_activation(self.bias, tokens.flatten(0, -2), self.weight.T, use_gelu=True)
        return rows.unflatten(0, tokens.shape[:-1])


def in_half_precision(network: Network, sample: Tensor) -> nn.Module:
    """Return the rewritten network if it agrees with `network` on `sample`, and otherwise `network` under autocast."""
    # A model that its user has altered may not survive the rewrite, and a GPU may have no room for the copy.
    with suppress(RuntimeError), torch.no_grad():
        halved = halve(network)
        if halved and (torch.cosine_similarity(halved(sample).float(), network(sample)) >= _LEAST_COSINE).all():
            return halved
    return Autocast(network)


def halve(network: Network) -> Network | None:
    """Return a rewritten copy of a vision transformer as timm builds it, or None for any other network."""
    if not _is_plain_transformer(network.backbone):
        return None
    halved = copy.deepcopy(network)
    model: Any = halved.backbone
    model.patch_embed.proj = TokenProjection(model.patch_embed.proj)
    for block in model.blocks:
        block.ls1, block.ls2 = _folded(block.ls1, block.attn.proj), _folded(block.ls2, block.mlp.fc2)
        mlp = block.mlp
        if _kind(mlp) == "timm.Mlp" and _kind(mlp.act) in ("torch.GELU", "timm.GELU") and mlp.fc1.bias is not None:
            mlp.fc1, mlp.act = LinearGelu(mlp.fc1), nn.Identity()
    model.half()
    return halved


def _kind(module: nn.Module) -> str:
    """A module's library and class, which tells timm's layers without importing timm."""
    return f"{type(module).__module__.partition('.')[0]}.{type(module).__name__}"


def _is_plain_transformer(model: nn.Module) -> bool:
    """An adapter or a hook would be lost in the rewrite, and need not show in a trial on noise."""
    return not any(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or "forward" in vars(layer)
        or any(re.fullmatch(place, name) and _kind(layer) not in kinds for place, kinds in _PLAIN.items())
        for name, layer in model.named_modules()
    )


def _folded(scale: nn.Module, linear: nn.Linear) -> nn.Module:
    """Move a layer scale, if it is one, into the linear layer before it."""
    if isinstance(gamma := getattr(scale, "gamma", None), Tensor):
        linear.weight.mul_(gamma[:, None])
        if linear.bias is not None:
            linear.bias.mul_(gamma)
    return nn.Identity()
