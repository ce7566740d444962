"""Calling a head that is a plain nn.Module, with what its `forward` asks for."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache_stats.common.errors import UsageError


def call_plain(
    network: nn.Module, name: str, outputs: int, features: Tensor, mask: Tensor, coords: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Take (b, k, d) features to (b, outputs) and any (b, k) attention.

    A network that takes no `mask` could not tell padding from patches, so it is given one bag at a time.
    """
    asked = inspect.signature(network.forward).parameters

    def call(bags: slice, patches: int) -> tuple[Tensor, Tensor | None]:
        offered = {"mask": mask[bags, :patches], "coords": None if coords is None else coords[bags, :patches]}
        result = network(features[bags, :patches], **{key: value for key, value in offered.items() if key in asked})
        return _checked(result, name, outputs, mask[bags, :patches].shape)

    if "mask" in asked or mask.all():
        return call(slice(None), mask.shape[1])
    results = [call(slice(bag, bag + 1), patches) for bag, patches in enumerate(mask.sum(1).tolist())]
    attention = [functional.pad(own, (0, mask.shape[1] - own.shape[1])) for _, own in results if own is not None]
    return torch.cat([own for own, _ in results]), torch.cat(attention) if attention else None


def _checked(result: Any, name: str, outputs: int, shape: torch.Size) -> tuple[Tensor, Tensor | None]:
    values, attention = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(values, Tensor) or not isinstance(attention, Tensor | None):
        raise UsageError(f'head "{name}" must return a tensor of outputs, or that and a tensor of attention')
    bags = shape[0]
    if outputs <= 2 and values.shape in ((bags,), (bags, 1)):
        values = functional.pad(values.reshape(bags, 1), (outputs - 1, 0))  # of two classes, it is the log odds
    if values.shape != (bags, outputs):
        raise UsageError(
            f'head "{name}" returned the shape {tuple(values.shape)}, not (bags, outputs) = {(bags, outputs)}'
        )
    if attention is not None and attention.shape != shape:
        raise UsageError(
            f'head "{name}" returned attention of the shape {tuple(attention.shape)}, '
            f"not (bags, patches) = {tuple(shape)}"
        )
    return values, attention
