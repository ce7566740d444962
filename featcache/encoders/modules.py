"""A user's own torch module as an encoder."""

import hashlib
import inspect
from types import CodeType
from typing import Any

import torch
from torch import nn

from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD, USUAL_MPP, USUAL_PATCH_SIZE, Color, EncoderSpec
from featcache_stats.common.errors import UsageError

_LIBRARIES = ("torch", "torchvision", "timm", "transformers")


def from_module(
    module: nn.Module,
    *,
    name: str | None = None,
    mpp: float = USUAL_MPP,
    patch_size: int = USUAL_PATCH_SIZE,
    mean: Color | None = None,
    std: Color | None = None,
) -> EncoderSpec:
    """Describe a module that maps normalised (n, 3, h, w) images to (n, d) features.

    `mean` and `std` default to a timm model's own, and otherwise to ImageNet's.
    """
    if not isinstance(module, nn.Module):
        raise UsageError(f"an encoder is a name, a folder or a torch module, not {type(module).__name__}")
    stated = getattr(module, "pretrained_cfg", {})
    return EncoderSpec(
        name=name or type(module).__name__.strip("_").lower(),
        library="module",
        weights=_hash_state(module),
        network=_hash_structure(module),
        mpp=mpp,
        patch_size=patch_size,
        mean=tuple(mean or stated.get("mean", IMAGENET_MEAN)),  # type: ignore[arg-type]
        std=tuple(std or stated.get("std", IMAGENET_STD)),  # type: ignore[arg-type]
        module=module,
    )


def _hash_state(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _hash_structure(module: nn.Module) -> str:
    """Hash the layers, their plain settings and the user's own code: an edited `forward` is another encoder."""
    parts: list[Any] = []
    for name, layer in module.named_modules():
        kind = type(layer)
        settings = {key: value for key, value in vars(layer).items() if _is_plain(value) and key != "training"}
        parts.append((name, kind.__name__, sorted(settings.items())))
        functions = list(vars(layer).values())
        for base in kind.__mro__:
            if base.__module__.partition(".")[0] not in _LIBRARIES:
                functions.extend(vars(base).values())
        parts += [_instructions(inspect.unwrap(each).__code__) for each in functions if inspect.isfunction(each)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, int | float | str)


def _instructions(code: CodeType) -> tuple[Any, ...]:
    constants = [each for each in code.co_consts if _is_plain(each)]
    inner = [_instructions(each) for each in code.co_consts if isinstance(each, CodeType)]
    return code.co_code, code.co_names, constants, inner
