"""A torch module of the user's own."""

import copy
from typing import Any

from featcache.encoders.spec import EncoderSpec


def build(spec: EncoderSpec, patch_size: int) -> tuple[Any, int]:
    if spec.pooling == "third-stage":
        raise ValueError('the pooling "third-stage" is for a ResNet given by its name or folder')
    return copy.deepcopy(spec.module), patch_size
