"""How a network's output becomes one vector a patch. A new pooling is a new row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError, suggestion

if TYPE_CHECKING:
    import torch
    from torch import Tensor
else:
    torch = deferred("torch")


@dataclass(frozen=True)
class Pooling:
    """`pool` takes a backbone with timm's method names, and normalised images. The flags say which tokens it reads."""

    pool: Callable[[Any, Tensor], Tensor]
    class_token: bool = False
    patch_tokens: bool = False


def _model_output(backbone: Any, images: Tensor) -> Tensor:
    return backbone(images)


def _spatial_mean(backbone: Any, images: Tensor) -> Tensor:
    return backbone.forward_features(images).mean((2, 3))


def _class_token(backbone: Any, images: Tensor) -> Tensor:
    return backbone.forward_features(images)[:, 0]


def _patch_mean(backbone: Any, images: Tensor) -> Tensor:
    return backbone.forward_features(images)[:, backbone.num_prefix_tokens :].mean(1)


def _class_token_and_patch_mean(backbone: Any, images: Tensor) -> Tensor:
    tokens = backbone.forward_features(images)
    return torch.cat([tokens[:, 0], tokens[:, backbone.num_prefix_tokens :].mean(1)], dim=1)


POOLINGS = {
    # Whatever the network itself returns once its classifier is gone.
    "model": Pooling(_model_output),
    "class": Pooling(_class_token, class_token=True),
    "mean": Pooling(_patch_mean, patch_tokens=True),
    "class+mean": Pooling(_class_token_and_patch_mean, class_token=True, patch_tokens=True),
    # timm's loader takes off a ResNet's fourth stage.
    "third-stage": Pooling(_spatial_mean),
}


def check_pooling(name: str) -> str:
    """Return the pooling's name as it is registered."""
    wanted = name.lower().replace(" ", "")
    if wanted not in POOLINGS:
        raise UsageError(f'unknown pooling "{name}"{suggestion(name, POOLINGS)} (one of {", ".join(POOLINGS)})')
    return wanted
