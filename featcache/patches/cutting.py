"""From the corners of patches to batches of their pixels."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.mosaic import Box, Mosaic, choose_zoom
from featcache.patches.quality import measure
from featcache.patches.sampling import Sampling
from featcache.slides.reader import Pixels, Reader
from featcache_stats.common.errors import SlideError

_NO_ALIASING = 1.1  # the most by which bicubic interpolation alone may reduce a patch
_MAX_SIDE = 8192  # of a patch as it is decoded
_PIXELS_AT_ONCE = 200_000  # to decode: few enough to be in the processor's cache still when they are cut

Quality = dict[str, NDArray[np.float32]]
Room = Callable[[tuple[int, ...]], Pixels]  # gives an array of a shape, to be filled


@dataclass(frozen=True)
class Cut:
    """How one slide's patches are cut."""

    footprint: int  # level-0 pixels
    sampling: Sampling
    icc: bool
    batch_size: int
    finished: bool = True  # or else patches stay as they are decoded, for a GPU to resize and measure


@dataclass(frozen=True)
class Batch:
    rows: NDArray[np.intp]  # of the slide's grid; those over a corrupt tile are left out
    pixels: Pixels  # (n, side, side, 3)
    quality: Quality


class Cutter:
    def __init__(self, reader: Reader, cut: Cut) -> None:
        self._cut = cut
        size = cut.sampling.patch_size
        zoom = choose_zoom(reader.levels, cut.footprint / size)
        self._mosaic = Mosaic(reader, zoom)
        side = decoded_side(cut.footprint, self._mosaic.downsample)
        self._crop = np.empty((side, side, 3), np.uint8)
        self._shape = (size, size, 3) if cut.finished else self._crop.shape
        self._batch_size = cut.batch_size if cut.finished else max(1, cut.batch_size // _averaged(side, size) ** 2)
        self._loaded_at_once = max(1, _PIXELS_AT_ONCE // (side * zoom.shrink) ** 2)
        self._to_srgb = _srgb_transform(reader.icc_profile) if cut.icc and reader.icc_profile else None

    def batches(self, rows: NDArray[np.intp], coords: NDArray[np.int32], room: Room) -> Iterator[Batch]:
        """Cut the patches at `coords`, which run from the top down. A batch's pixels are the start of its room."""
        corners = zoomed_corners(coords, self._mosaic.downsample)
        boxes = np.hstack([corners, corners + len(self._crop)]).tolist()
        for start in range(0, len(boxes), self._batch_size):
            part = range(start, min(start + self._batch_size, len(boxes)))
            pixels = room((len(part), *self._shape))
            readable: list[int] = []
            for index in part:
                if index % self._loaded_at_once == 0:
                    self._mosaic.load(boxes[index : index + self._loaded_at_once])
                if self._fill(pixels[len(readable)], boxes[index]):
                    readable.append(index)
            yield self._batch(rows[readable], pixels[: len(readable)])

    def _fill(self, patch: Pixels, box: Box) -> bool:
        if patch.shape == self._crop.shape:
            return self._mosaic.paste(box, patch)
        if readable := self._mosaic.paste(box, self._crop):
            resize(self._crop, patch)
        return readable

    def _batch(self, rows: NDArray[np.intp], pixels: Pixels) -> Batch:
        quality = measure(pixels, smear=self._cut.sampling.tissue == "smear") if self._cut.finished else {}
        if self._to_srgb and len(rows):
            from PIL import Image

            stacked = pixels.reshape(-1, *pixels.shape[2:])
            stacked[:] = self._to_srgb.apply(Image.fromarray(stacked))
        return Batch(rows, pixels, quality)


def decoded_side(footprint: int, downsample: float) -> int:
    """A patch's side in the pixels that are decoded."""
    side = round(footprint / downsample)
    if side > _MAX_SIDE:
        raise SlideError("it has no level near the scale asked for; choose a smaller --mpp or --patch-size")
    return side


def zoomed_corners(coords: NDArray[np.int32], downsample: float) -> NDArray[np.intp]:
    """The decoded pixels that are nearest to level-0 corners."""
    return np.floor(coords / downsample + 0.5).astype(np.intp)


def _averaged(side: int, size: int) -> int:
    return math.ceil(side / size / _NO_ALIASING)


def interpolated_side(side: int, size: int) -> int:
    """A patch is interpolated to this whole multiple of its size, and then averaged.

    Averaging by a fraction would blur it, by an amount that depends on the scanner.
    """
    return size * _averaged(side, size)


def resize(crop: Pixels, patch: Pixels) -> None:
    """Fill a square patch from a crop of another size."""
    size = len(patch)
    side = interpolated_side(len(crop), size)
    if side == size:
        cv2.resize(crop, (size, size), patch, interpolation=cv2.INTER_CUBIC)
    else:
        larger = cv2.resize(crop, (side, side), interpolation=cv2.INTER_CUBIC)
        cv2.resize(larger, (size, size), patch, interpolation=cv2.INTER_AREA)


def _srgb_transform(profile: bytes) -> Any:
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError as error:
        raise SlideError(f"its ICC profile cannot be used ({error}); extract without --icc") from None
