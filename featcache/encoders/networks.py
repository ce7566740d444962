"""Building the torch module that a spec describes: normalisation, backbone and pooling."""

import copy
import pickle
import threading
from contextlib import nullcontext
from typing import Self

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from featcache.encoders.fingerprint import is_stateful
from featcache.encoders.loaders.registry import LOADERS
from featcache.encoders.pooling import POOLINGS
from featcache.encoders.spec import EncoderSpec
from featcache_stats.common.errors import DataError, UsageError

# One for all networks, since the copies of a module share whatever its closures and globals hold.
_one_at_a_time = threading.RLock()


class Network(nn.Module):
    """Maps (n, h, w, 3) pixels from 0 to 255 to (n, d) features. The whole patch is seen: nothing is cropped."""

    def __init__(self, backbone: nn.Module, spec: EncoderSpec, patch_size: int, side: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.pooling = POOLINGS[spec.pooling]
        self.side = side
        self.resizes = side != patch_size
        # Two threads in such a module would take each other's features.
        self.stateful = spec.module is not None and is_stateful(spec.module)
        self.shift = nn.Buffer(255 * torch.tensor(spec.mean), persistent=False)
        self.scale = nn.Buffer(1 / (255 * torch.tensor(spec.std)), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # The permutation leaves the images channels-last, which is the fastest layout for convolutions.
        images = (pixels - self.shift).mul_(self.scale).permute(0, 3, 1, 2)
        if self.resizes:
            images = nn.functional.interpolate(images, size=(self.side, self.side), mode="bicubic")
        with _one_at_a_time if self.stateful else nullcontext():
            return self.pooling.pool(self.backbone, images)

    def with_backbone(self, backbone: nn.Module) -> Self:
        """The same normalisation and pooling around another backbone."""
        other = copy.copy(self)
        other._modules = {"backbone": backbone}
        return other


def build_network(spec: EncoderSpec, patch_size: int) -> tuple[Network, int]:
    """Return a fresh network on the CPU, in float32 and evaluation mode, and the width of its features."""
    try:
        backbone, side = LOADERS[spec.library].build(spec, patch_size)
    except (RuntimeError, TypeError, ValueError, EOFError, pickle.UnpicklingError, SafetensorError) as error:
        raise DataError(
            f'encoder "{spec.name}" could not be loaded: {_brief(error)}. If its folder is a copy of a model that '
            '`featcache encoders` lists, add a file featcache.json that holds {"encoder": "NAME"}'
        ) from None
    _check_tokens(backbone, spec)
    network = Network(backbone, spec, patch_size, side).to("cpu", torch.float32).eval().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    return network, _width(network, spec, patch_size)


def _check_tokens(backbone: nn.Module, spec: EncoderSpec) -> None:
    """Without this, the first patch token would pass for a class token."""
    pooling = POOLINGS[spec.pooling]
    has_class_token = getattr(backbone, "has_class_token", getattr(backbone, "cls_token", None) is not None)
    if pooling.class_token and not has_class_token:
        lacking = "class token"
    elif pooling.patch_tokens and not hasattr(backbone, "num_prefix_tokens"):
        lacking = "tokens"
    else:
        return
    raise UsageError(
        f'encoder "{spec.name}" has no {lacking} for the pooling "{spec.pooling}"; try the pooling "model"'
    )


def _width(network: Network, spec: EncoderSpec, patch_size: int) -> int:
    # Only a module of the user's may mishandle the batch's axis, and one patch of a large model takes seconds.
    count = 1 if spec.module is None else 2
    try:
        features = network(torch.zeros(count, patch_size, patch_size, 3))
    except (RuntimeError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f'encoder "{spec.name}" fails on patches of {patch_size} px: {_brief(error)}') from None
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != count:
        found = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise UsageError(
            f'encoder "{spec.name}" must return one vector a patch, but gave {found} for a batch of {count}'
        )
    return features.shape[1]


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
