"""Cutting, resizing and measuring patches where cuCIM decoded them. The torch code is the same on a CPU and a GPU."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from featcache.patches.cutting import AREA_FROM, Cut, Cutter
from featcache.patches.mosaic import Mosaic, Zoom, choose_zoom
from featcache.patches.quality import COVERAGE_STEP, NUCLEAR_HSV
from featcache.slides.cucim import CucimReader
from featcache.slides.reader import WHITE, Pixels, Position, Reader

_COMPARED_TILES = 8
# The mean difference from a CPU decode, of 255. Decoders upsample colour differently; a wrong colour space is far off.
_MAX_DIFFERENCE = 2.0
_LUMA = (0.299, 0.587, 0.114)


class _DeviceMosaic(Mosaic):
    def __init__(self, reader: Reader, zoom: Zoom, device: str) -> None:
        super().__init__(reader, zoom)
        self._device = device

    def _decode(self, positions: list[Position]) -> list[Any]:
        return cast(CucimReader, self._reader).read_tensors(
            self._zoom.level, positions, self._zoom.shrink, self._device
        )

    def _canvas(self, height: int, width: int) -> Tensor:
        return torch.full((height, width, 3), WHITE, dtype=torch.uint8, device=self._device)


class DeviceCutter(Cutter):
    def _open(self, reader: Reader, zoom: Zoom) -> Mosaic:
        return _DeviceMosaic(reader, zoom, str(self._cut.device))

    def _finish(self, crops: list[Any]) -> tuple[Pixels, dict[str, NDArray[np.float32]]]:
        if not crops:
            return super()._finish(crops)
        patches = _resized(torch.stack(crops).permute(0, 3, 1, 2).float(), self._cut.patch_size).round_().clamp_(0, 255)
        quality = {"focus": _focus(patches), "coverage": _coverage(patches)}
        pixels = patches.byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return pixels, {name: values.cpu().numpy() for name, values in quality.items()}


def decodes_alike(reader: Reader, cut: Cut, coords: NDArray[np.int32]) -> bool:
    """Compare the device's decode of a few tiles under these patches with the CPU's."""
    index, _ = choose_zoom(reader.levels, cut.footprint / cut.patch_size)
    level = reader.levels[index]
    # The last row and column of tiles reach beyond the slide, where pixels are undefined.
    last = max(level.columns - 2, 0), max(level.rows - 2, 0)
    places = np.minimum((coords + cut.footprint / 2) / level.downsample // (level.tile_width, level.tile_height), last)
    under = sorted({(int(row), int(column)) for column, row in places})
    positions = under[:: -(-len(under) // _COMPARED_TILES)]
    theirs = cast(CucimReader, reader).read_tensors(index, positions, 1, str(cut.device))
    pairs = zip(reader.read_tiles(index, positions, 1), theirs, strict=True)
    differences = [np.abs(tile.cpu().numpy() - ours.astype(float)).mean() for ours, tile in pairs if ours is not None]
    return bool(differences) and bool(max(differences) <= _MAX_DIFFERENCE)


def _resized(crops: Tensor, size: int) -> Tensor:
    side = crops.shape[-1]
    if side < AREA_FROM * size:
        return interpolate(crops, (size, size), mode="bicubic")
    # Each new pixel is the exact mean of the area under it; torch's own "area" mode rounds to whole pixels.
    edges = torch.arange(size + 1, device=crops.device)[:, None] * (side / size)
    weights = (edges - torch.arange(side, device=crops.device)).clamp(0, 1).diff(dim=0) * (size / side)
    return weights @ crops @ weights.T


def _focus(patches: Tensor) -> Tensor:
    grey = torch.einsum("nchw,c->nhw", patches, patches.new_tensor(_LUMA)).round_()
    padded = torch.nn.functional.pad(grey, (1, 1, 1, 1), mode="reflect")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    return (around - 4 * grey).var(dim=(1, 2), correction=0)


def _coverage(patches: Tensor) -> Tensor:
    sample = interpolate(patches, patches.shape[-1] // COVERAGE_STEP)
    red, green, blue = sample.unbind(1)
    value = sample.amax(1)
    chroma = (value - sample.amin(1)).clamp(min=1e-6)
    # In OpenCV's units, for the half of the colour circle where blue is the strongest; the range lies within that.
    hue = (120 + 30 * (red - green) / chroma).round()
    (first_hue, least_saturation, _), (last_hue, _, _) = NUCLEAR_HSV
    saturated = (255 * chroma / value.clamp(min=1)).round() >= least_saturation
    return ((blue == value) & (hue >= first_hue) & (hue <= last_hue) & saturated).float().mean(dim=(1, 2))
