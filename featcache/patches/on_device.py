"""Cutting, resizing and measuring patches where cuCIM decoded them. The torch code is the same on a CPU and a GPU."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from featcache.patches.cutting import Cut, Cutter
from featcache.patches.mosaic import Mosaic, Zoom, choose_zoom
from featcache.patches.quality import COVERAGE_STEP, is_nuclear
from featcache.patches.sampling import SMEAR_HSV
from featcache.slides.cucim import CucimReader
from featcache.slides.reader import Pixels, Position, Reader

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
        return torch.empty((height, width, 3), dtype=torch.uint8, device=self._device)


class DeviceCutter(Cutter):
    def _open(self, reader: Reader, zoom: Zoom) -> Mosaic:
        return _DeviceMosaic(reader, zoom, str(self._cut.device))

    def _finish(self, crops: list[Any]) -> tuple[Pixels, dict[str, NDArray[np.float32]]]:
        if not crops:
            return super()._finish(crops)
        side = self._cut.sampling.patch_size * self._averaged
        larger = interpolate(torch.stack(crops).permute(0, 3, 1, 2).float(), side, mode="bicubic").clamp_(0, 255)
        patches = avg_pool2d(larger, self._averaged).round_()
        quality = {"focus": _focus(patches), "coverage": _coverage(patches, smear=self._cut.sampling.tissue == "smear")}
        pixels = patches.byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return pixels, {name: values.cpu().numpy() for name, values in quality.items()}


def decodes_alike(reader: Reader, cut: Cut, coords: NDArray[np.int32]) -> bool:
    """Compare the device's decode of a few tiles under these patches with the CPU's."""
    index, _ = choose_zoom(reader.levels, cut.footprint / cut.sampling.patch_size)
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


def _focus(patches: Tensor) -> Tensor:
    grey = torch.einsum("nchw,c->nhw", patches, patches.new_tensor(_LUMA)).round_()
    padded = pad(grey, (1, 1, 1, 1), mode="reflect")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    return (around - 4 * grey).var(dim=(1, 2), correction=0)


def _coverage(patches: Tensor, *, smear: bool) -> Tensor:
    channels = interpolate(patches, -(-patches.shape[-1] // COVERAGE_STEP)).unbind(1)
    return (_in_smear_range(*channels) if smear else is_nuclear(*channels)).float().mean(dim=(1, 2))


def _in_smear_range(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    """The range lies in the third of the colour circle where blue is strongest, which makes hue one formula."""
    (first_hue, least_saturation, _), (last_hue, _, _) = SMEAR_HSV
    chroma = (blue - torch.minimum(red, green)).clamp(min=1e-6)
    hue, saturation = (120 + 30 * (red - green) / chroma).round(), (255 * chroma / blue.clamp(min=1)).round()
    return (
        (blue >= torch.maximum(red, green)) & (hue >= first_hue) & (hue <= last_hue) & (saturation >= least_saturation)
    )
