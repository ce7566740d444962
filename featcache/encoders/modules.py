"""A user's own torch module as an encoder."""

from dataclasses import replace
from typing import Any

from torch import nn

from featcache.encoders.fingerprint import hash_state, hash_structure
from featcache.encoders.spec import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    MAX_NORMALISATION,
    USUAL_MPP,
    USUAL_PATCH_SIZE,
    Color,
    EncoderSpec,
)
from featcache_stats.common.errors import UsageError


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

    Parameters
    ----------
    module
        The network. featcache runs a copy of it, in evaluation mode.
    name
        The default name of its feature set. Without one, the name of the module's class.
    mpp, patch_size
        The default scale of its patches, in µm/px and pixels.
    mean, std
        Three numbers each, for pixels from 0 to 1. They default to a timm model's own, and otherwise to ImageNet's.

    Returns
    -------
    EncoderSpec
        What `encoder=` takes.

    Examples
    --------
    >>> from torch import nn
    >>> from featcache.encoders.modules import from_module
    >>> network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    >>> encoder = from_module(network, name="mine", mpp=1.0)
    >>> encoder.name, encoder.mpp, encoder.patch_size
    ('mine', 1.0, 224)
    """
    if not isinstance(module, nn.Module):
        raise UsageError(f"an encoder is a name, a folder or a torch module, not {type(module).__name__}")
    stated = getattr(module, "pretrained_cfg", {})
    mean = _colour("mean", stated.get("mean", IMAGENET_MEAN) if mean is None else mean, above=-MAX_NORMALISATION)
    std = _colour("std", stated.get("std", IMAGENET_STD) if std is None else std, above=0)
    return EncoderSpec(
        name=name or type(module).__name__.strip("_").lower(),
        library="module",
        weights=hash_state(module),
        network=hash_structure(module),
        mpp=mpp,
        patch_size=patch_size,
        mean=mean,
        std=std,
        module=module,
    )


def rehashed(spec: EncoderSpec) -> EncoderSpec:
    """The spec of a module as it is now. It may have been trained or edited since it was described."""
    return replace(spec, weights=hash_state(spec.module), network=hash_structure(spec.module))


def _colour(name: str, given: Any, *, above: float) -> Color:
    values = given.tolist() if hasattr(given, "tolist") else given
    if (
        not isinstance(values, list | tuple)
        or len(values) != 3
        or not all(above < value <= MAX_NORMALISATION for value in values)
    ):
        raise UsageError(f"{name} must be three numbers for pixels from 0 to 1, as (0.5, 0.5, 0.5) is, not {values}")
    return tuple(values)
