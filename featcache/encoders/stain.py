"""Macenko's and Reinhard's stain normalisation, patch by patch, by torchstain."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchstain.base.normalizers import MacenkoNormalizer, ReinhardNormalizer

from featcache.encoders.spec import Stain

Pixels = NDArray[np.uint8]

# Macenko's method estimates stains from the pixels that are this dark in every channel (an optical density of 0.15).
_STAINED = 205
# A patch with fewer of them is mostly glass or fat. Normalising it would stretch its noise into false tissue.
_LEAST_STAINED_SHARE = 0.1
# Reinhard's target, a typical H&E patch, in OpenCV's scaling of CIELAB.
_TARGET_MEANS = np.array([165.0, 152.0, 114.0])
_TARGET_STDS = np.array([38.0, 9.0, 7.0])


def normalize_stain(patches: Pixels, method: Stain) -> Pixels:
    """Bring (n, h, w, 3) patches to one fixed stain appearance. Those with too little stain stay as they are."""
    normalize = {"macenko": _macenko, "reinhard": _reinhard}[method]
    normalized = patches.copy()
    for patch in normalized:
        if (patch.max(axis=2) <= _STAINED).mean() < _LEAST_STAINED_SHARE or (patch == patch[0, 0]).all():
            continue
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                patch[:] = normalize(patch)
        except FloatingPointError:  # a patch of one hue has no two stains to tell apart
            continue
    return normalized


def _macenko(patch: Pixels) -> Pixels:
    return MacenkoNormalizer(backend="numpy").normalize(patch, stains=False)[0]


def _reinhard(patch: Pixels) -> Pixels:
    normalizer: Any = ReinhardNormalizer(backend="numpy")
    normalizer.target_means = _TARGET_MEANS
    normalizer.target_stds = _TARGET_STDS
    return normalizer.normalize(patch)
