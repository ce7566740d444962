"""Resizing and measuring patches on a GPU, which leaves the CPUs nothing to do but decode.

It mirrors `cutting.resize` and `quality.measure`, and tests hold it to them.
"""

import threading
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from featcache.encoders.base import Patches, on_host
from featcache.encoders.devices import fetched
from featcache.patches.cutting import Quality, interpolated_side, resize
from featcache.patches.quality import COVERAGE_STEP, is_nuclear, measure
from featcache.patches.sampling import SMEAR_HSV, Sampling
from featcache.slides.reader import Pixels

_LUMA = (0.299, 0.587, 0.114)


def urgent_stream(device: torch.device) -> torch.cuda.Stream | None:
    """A stream whose small kernels go before the model's large ones, which would otherwise each hold them up."""
    return torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None


def on_stream(stream: torch.cuda.Stream | None) -> AbstractContextManager[object]:
    """Enter a CUDA stream, where the device has them."""
    return torch.cuda.stream(stream) if stream else nullcontext()


class Finisher:
    """Finishes one batch at a time, whichever thread asks, so that its memory on the device stays small."""

    def __init__(self, sampling: Sampling, device: torch.device) -> None:
        self.device = device
        self._size = sampling.patch_size
        self._smear = sampling.tissue == "smear"
        self._lock = threading.Lock()
        # Two streams, so that uploads neither wait for kernels nor hold them up.
        self._uploads = urgent_stream(device)
        self._kernels = urgent_stream(device)

    def upload(self, crops: Pixels) -> Tensor:
        """Copy crops to the device, or within the host if the device is full."""
        try:
            with on_stream(self._uploads):
                return torch.from_numpy(crops).to(self.device, copy=True)
        except torch.OutOfMemoryError:
            return torch.from_numpy(crops.copy())

    def finish(self, crops: Patches) -> tuple[Tensor, Quality]:
        """Turn uploaded crops into (n, size, size, 3) uint8 patches, and measure them."""
        try:
            with self._lock, on_stream(self._kernels), torch.inference_mode():
                return self._on_device(crops)
        except torch.OutOfMemoryError:
            patches = np.empty((len(crops), self._size, self._size, 3), np.uint8)
            for crop, patch in zip(on_host(crops), patches, strict=True):
                resize(crop, patch)
            return torch.from_numpy(patches), measure(patches, smear=self._smear)

    def _on_device(self, crops: Tensor) -> tuple[Tensor, Quality]:
        patches = crops.to(self.device).permute(0, 3, 1, 2).float()
        if (side := interpolated_side(crops.shape[1], self._size)) != crops.shape[1]:
            patches = interpolate(patches, side, mode="bicubic").clamp_(0, 255).round_()
        if side != self._size:
            patches = avg_pool2d(patches, side // self._size).add_(0.5).floor_()
        pixels = patches.permute(0, 2, 3, 1).byte().contiguous()
        focus, coverage = fetched(torch.stack([_focus(patches), _coverage(patches, smear=self._smear)]))
        return pixels, {"focus": focus, "coverage": coverage}


def _focus(patches: Tensor) -> Tensor:
    red, green, blue = patches.unbind(1)
    grey = (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2]).round_()
    padded = pad(grey, (1, 1, 1, 1), mode="reflect")
    around = (padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]).add_(padded[:, 1:-1, :-2]).add_(padded[:, 1:-1, 2:])
    return around.sub_(grey, alpha=4).var(dim=(1, 2), correction=0)


def _coverage(patches: Tensor, *, smear: bool) -> Tensor:
    channels = interpolate(patches, -(-patches.shape[-1] // COVERAGE_STEP)).unbind(1)
    return (_in_smear_range(*channels) if smear else is_nuclear(*channels)).float().mean(dim=(1, 2))


def _in_smear_range(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    """The range lies in the third of the colour circle where blue is strongest, which makes hue one formula."""
    (first_hue, least_saturation, _), (last_hue, _, _) = SMEAR_HSV
    chroma = (blue - torch.minimum(red, green)).clamp(min=1e-6)
    hue = (120 + 30 * (red - green) / chroma).round()
    saturation = (255 * chroma / blue.clamp(min=1)).round()
    return (
        (blue >= torch.maximum(red, green)) & (hue >= first_hue) & (hue <= last_hue) & (saturation >= least_saturation)
    )
