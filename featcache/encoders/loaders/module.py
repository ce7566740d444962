"""A torch module of the user's own."""

import copy
from typing import TYPE_CHECKING, Any

from featcache.encoders.spec import EncoderSpec
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    import torch
else:
    torch = deferred("torch")


def build(spec: EncoderSpec, patch_size: int) -> tuple[Any, int]:
    if spec.pooling == "third-stage":
        raise ValueError('the pooling "third-stage" is for a ResNet given by its name or folder')
    with torch.no_grad():  # or else a TorchScript module's copy stays tied to the original's gradients
        return copy.deepcopy(spec.module), patch_size
