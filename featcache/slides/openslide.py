"""The reader for every vendor's format, through OpenSlide."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from openslide import OpenSlide, OpenSlideError, OpenSlideUnsupportedFormatError

from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.reader import Level, Pixels, Position, Reader, check_size, on_white, shrunk
from featcache.slides.tiff import TiffReader

_BLOCK = 512  # stands in for tiles that are slivers, as Hamamatsu's are, or that have no fixed grid
_NEGLIGIBLE = 0.01  # of a pixel
# How OpenSlide and libtiff say that they lack a feature. libjpeg's "Unsupported marker" is damage.
_NOT_IMPLEMENTED = re.compile(r"Unsupported (TIFF|compression|pixel)|not supported|can ?not handle", re.IGNORECASE)


class OpenSlideReader(Reader):
    def __init__(self, path: Path, *, checked: bool = True) -> None:
        """Unless `checked`, it is OpenSlide alone, and does not look at the file's own tiles."""
        self._path = path
        try:
            self._slide = OpenSlide(path)
        except OpenSlideUnsupportedFormatError:
            raise UnsupportedError from None
        except OpenSlideError as error:
            with suppress(UnsupportedError):
                TiffReader(path).close()  # which can tell whether a TIFF is cut short
            raise ReaderError(f"OpenSlide cannot open it ({error})") from None
        check_size(*self._slide.dimensions)
        properties = self._slide.properties
        self.levels = [self._level(index) for index in range(self._slide.level_count)]
        if "openslide.mpp-x" in properties:
            x = float(properties["openslide.mpp-x"])
            self.spacing = x, float(properties.get("openslide.mpp-y", x))
        # OpenSlide 4.0.1 finds bounds in a sparse generic TIFF, but the 4.0.0 in QuPath does not.
        if properties["openslide.vendor"] != "generic-tiff":
            self.bounds = int(properties.get("openslide.bounds-x", 0)), int(properties.get("openslide.bounds-y", 0))
        self.icc_profile = self._slide.color_profile.tobytes() if self._slide.color_profile else None
        self._raw = self._raw_reader() if checked else None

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
        is_misread = not all(level.colours.as_tagged for level in raw.tiff_levels)
        if not is_misread and not raw.is_jpeg and raw.levels == self.levels:
            return raw
        raw.close()
        if is_misread:
            raise ReaderError("its tags do not say how its colours are stored, so OpenSlide would misread them")
        return None

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        tiles = [self._read(level, position) for position in positions]
        return [None if tile is None else shrunk(tile, shrink) for tile in tiles]

    def _read(self, level: int, position: Position) -> Pixels | None:
        if self._raw:
            (stored,) = self._raw.stored(level, [position])
            if stored and not self._raw.tiff_levels[level].is_intact(stored):
                return None
        shape = self.levels[level]
        downsample = self._slide.level_downsamples[level]
        row, column = position
        x = column * shape.tile_width
        y = row * shape.tile_height
        corner = round(x * downsample), round(y * downsample)
        try:
            region = self._slide.read_region(corner, level, (shape.tile_width, shape.tile_height))
        except OpenSlideError as error:
            self._slide.close()  # after one error a handle only returns errors
            self._slide = OpenSlide(self._path)
            if _NOT_IMPLEMENTED.search(str(error)):
                raise ReaderError(f"OpenSlide cannot decode its kind of tiles ({error})") from None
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
    across, down = (np.array([min(offset, 0), 1 + abs(offset), -max(offset, 0)]) for offset in offsets)
    return np.asarray(cv2.sepFilter2D(pixels, -1, across, down, borderType=cv2.BORDER_REPLICATE), np.uint8)
