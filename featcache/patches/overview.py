"""A small picture of the whole slide, in which tissue is looked for."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.mosaic import TOLERANCE, Mosaic, Zoom, coarsest_level
from featcache.slides.reader import Pixels, Reader, shrunk, white


def read_overview(reader: Reader, downsample: float) -> tuple[Pixels, NDArray[np.bool_]]:
    """Return the slide at about `downsample`, and a coarse map of where level 0 is corrupt.

    A level with a corrupt tile gives way to the next finer one, so that no tissue goes unseen.
    """
    for level in range(coarsest_level(reader.levels, downsample), -1, -1):
        pixels, corrupt = _read_level(reader, level, downsample)
        if not corrupt.any():
            break
    return pixels, corrupt


def resized(image: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """Reduce an image. Area averaging is slow at a fractional ratio, and only needed from a ratio of 2."""
    interpolation = cv2.INTER_AREA if image.shape[1] >= 2 * width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation), np.uint8)


def _read_level(reader: Reader, index: int, downsample: float) -> tuple[Pixels, NDArray[np.bool_]]:
    # Tiles are decoded at full size and then averaged, which gives every reader the same pixels and so the same grid.
    level = reader.levels[index]
    mosaic = Mosaic(reader, Zoom(index, 1))
    factor = max(1, min(2 ** int(math.log2(TOLERANCE * downsample / level.downsample)), level.width, level.height))
    across, down = (factor * math.ceil(side / factor) for side in (level.tile_width, level.tile_height))
    pixels = white(level.height // factor, level.width // factor)
    corrupt = np.zeros(pixels.shape[:2], bool)
    height = pixels.shape[0] * factor
    width = pixels.shape[1] * factor
    for top in range(0, height, down):
        bottom = min(top + down, height)
        for left in range(0, width, across):
            right = min(left + across, width)
            block = mosaic.read((left, top, right, bottom))
            place = np.s_[top // factor : bottom // factor, left // factor : right // factor]
            if block is None:
                corrupt[place] = True
            else:
                pixels[place] = shrunk(block, factor)
    return pixels, corrupt
