"""The reader for every vendor's format, through OpenSlide."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from openslide import OpenSlide, OpenSlideError, OpenSlideUnsupportedFormatError

from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.reader import Level, Pixels, Position, Reader, check_size, on_white, shrunk, stated_bounds
from featcache.slides.tiff import TiffReader

_BLOCK = 512  # stands in for tiles that are slivers, as Hamamatsu's are, or that have no fixed grid
_NEGLIGIBLE = 0.01  # of a pixel


class OpenSlideReader(Reader):
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._slide = OpenSlide(path)
        except OpenSlideUnsupportedFormatError:
            raise UnsupportedError from None
        except OpenSlideError as error:
            raise ReaderError(f"OpenSlide cannot open it ({error}); it may be cut short or lack a file") from None
        check_size(*self._slide.dimensions)
        properties = self._slide.properties
        self.levels = [self._level(index) for index in range(self._slide.level_count)]
        if "openslide.mpp-x" in properties:
            x = float(properties["openslide.mpp-x"])
            self.spacing = x, float(properties.get("openslide.mpp-y", x))
        self.bounds = stated_bounds(properties)
        self.icc_profile = self._slide.color_profile.tobytes() if self._slide.color_profile else None
        self._raw = self._raw_reader()

    def _level(self, index: int) -> Level:
        slide = self._slide
        sides = (int(slide.properties.get(f"openslide.level[{index}].tile-{side}", 0)) for side in ("width", "height"))
        width, height = (side if 64 <= side <= 1024 and side % 8 == 0 else _BLOCK for side in sides)
        return Level.below(
            slide.dimensions, slide.level_dimensions[index], slide.level_downsamples[index], (width, height)
        )

    def _raw_reader(self) -> TiffReader | None:
        """OpenSlide notices a damaged JPEG tile but not a damaged JPEG 2000 tile, so those are checked as bytes."""
        try:
            raw = TiffReader(self._path)
        except UnsupportedError:
            return None
        self.spacing = raw.spacing
        if not raw.is_jpeg and raw.levels == self.levels:
            return raw
        raw.close()
        return None

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        tiles = [self._read(level, position) for position in positions]
        return [None if tile is None else shrunk(tile, shrink) for tile in tiles]

    def _read(self, level: int, position: Position) -> Pixels | None:
        if self._raw:
            (stored,) = self._raw.stored(level, [position])
            if all(stored) and not self._raw.is_intact(level, stored):
                return None
        shape, downsample = self.levels[level], self._slide.level_downsamples[level]
        row, column = position
        x, y = column * shape.tile_width, row * shape.tile_height
        corner = round(x * downsample), round(y * downsample)
        try:
            region = self._slide.read_region(corner, level, (shape.tile_width, shape.tile_height))
        except OpenSlideError:
            self._slide.close()  # after one error a handle only returns errors
            self._slide = OpenSlide(self._path)
            return None
        return _shifted_back(on_white(np.asarray(region)), corner[0] / downsample - x, corner[1] / downsample - y)

    def close(self) -> None:
        self._slide.close()
        if self._raw:
            self._raw.close()


def _shifted_back(pixels: Pixels, *offsets: float) -> Pixels:
    """Undo the blur of a read at a fraction of a pixel, which is as near as a level-0 corner can get to a level's."""
    if max(map(abs, offsets)) < _NEGLIGIBLE:
        return pixels
    across, down = (np.array([min(each, 0), 1 + abs(each), -max(each, 0)]) for each in offsets)
    return np.asarray(cv2.sepFilter2D(pixels, -1, across, down, borderType=cv2.BORDER_REPLICATE), np.uint8)
