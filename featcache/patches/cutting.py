"""From the corners of patches to batches of their pixels."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.mosaic import Mosaic, Zoom, choose_zoom
from featcache.patches.quality import measure
from featcache.patches.sampling import Sampling
from featcache.slides.reader import Pixels, Reader
from featcache_stats.errors import SlideError

_NO_ALIASING = 1.1  # the most by which bicubic interpolation alone may reduce a patch
_MAX_SIDE = 8192  # of a patch as it is decoded


@dataclass(frozen=True)
class Cut:
    """How one slide's patches are cut."""

    footprint: int  # level-0 pixels
    sampling: Sampling
    icc: bool
    batch_size: int
    device: str | None = None  # the GPU that decodes, if any


@dataclass(frozen=True)
class Batch:
    rows: NDArray[np.intp]  # of the slide's grid; those over a corrupt tile are left out
    pixels: Pixels  # (n, patch_size, patch_size, 3)
    quality: dict[str, NDArray[np.float32]]


class Cutter:
    """Cuts patches on the CPU."""

    def __init__(self, reader: Reader, cut: Cut) -> None:
        self._cut = cut
        self._mosaic = self._open(reader, choose_zoom(reader.levels, cut.footprint / cut.sampling.patch_size))
        self._side = round(cut.footprint / self._mosaic.downsample)
        if self._side > _MAX_SIDE:
            raise SlideError("it has no level near the scale asked for; choose a smaller --mpp or --patch-size")
        # A patch is interpolated to a whole multiple of its size and then averaged. Averaging by a fraction would blur
        # it, by an amount that depends on the scanner.
        self._averaged = math.ceil(self._side / cut.sampling.patch_size / _NO_ALIASING)
        self._to_srgb = _srgb_transform(reader.icc_profile) if cut.icc and reader.icc_profile else None

    def _open(self, reader: Reader, zoom: Zoom) -> Mosaic:
        return Mosaic(reader, zoom)

    def batches(self, rows: NDArray[np.intp], coords: NDArray[np.int32]) -> Iterator[Batch]:
        """Cut the patches at `coords`, which run from the top down."""
        corners = np.floor(coords / self._mosaic.downsample + 0.5).astype(int)
        boxes = np.hstack([corners, corners + self._side]).tolist()
        for start in range(0, len(rows), self._cut.batch_size):
            part = slice(start, start + self._cut.batch_size)
            crops = list(self._mosaic.read(boxes[part]))
            readable = np.array([crop is not None for crop in crops])
            pixels, quality = self._finish([crop for crop in crops if crop is not None])
            yield Batch(rows[part][readable], self._in_srgb(pixels), quality)

    def _finish(self, crops: list[Any]) -> tuple[Pixels, dict[str, NDArray[np.float32]]]:
        size = self._cut.sampling.patch_size
        pixels = np.empty((len(crops), size, size, 3), np.uint8)
        for crop, patch in zip(crops, pixels, strict=True):
            if self._averaged == 1:
                cv2.resize(crop, (size, size), patch, interpolation=cv2.INTER_CUBIC)
            else:
                larger = cv2.resize(crop, (size * self._averaged,) * 2, interpolation=cv2.INTER_CUBIC)
                cv2.resize(larger, (size, size), patch, interpolation=cv2.INTER_AREA)
        return pixels, measure(pixels, smear=self._cut.sampling.tissue == "smear")

    def _in_srgb(self, pixels: Pixels) -> Pixels:
        if self._to_srgb is None or not len(pixels):
            return pixels
        from PIL import Image

        stacked = Image.fromarray(pixels.reshape(-1, *pixels.shape[2:]))
        return np.array(self._to_srgb.apply(stacked)).reshape(pixels.shape)


def _srgb_transform(profile: bytes) -> Any:
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError as error:
        raise SlideError(f"its ICC profile cannot be used ({error}); extract without --icc") from None
