"""Rectangles of one level, put together from tiles that are each decoded once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featcache.slides.reader import WHITE, Level, Pixels, Position, Reader

TOLERANCE = 1.05  # how much coarser than asked a level may be
_SHRINKS = (8, 4, 2, 1)  # what a JPEG decoder can scale by

Box = tuple[int, int, int, int]  # left, top, right and bottom


class Zoom(NamedTuple):
    """A level, and a factor by which its tiles shrink as they are decoded."""

    level: int
    shrink: int


def coarsest_level(levels: Sequence[Level], downsample: float) -> int:
    """Return the coarsest level that is fine enough for `downsample`, or else level 0."""
    fine = [index for index, level in enumerate(levels) if level.downsample <= downsample * TOLERANCE]
    return max(fine, default=0)


def choose_zoom(levels: Sequence[Level], downsample: float) -> Zoom:
    """Return the cheapest way to decode pixels that are fine enough for `downsample`."""
    index = coarsest_level(levels, downsample)
    level = levels[index]
    fitting = (shrink for shrink in _SHRINKS if level.tile_width % shrink == level.tile_height % shrink == 0)
    fine_enough = (shrink for shrink in fitting if level.downsample * shrink <= downsample * TOLERANCE)
    return Zoom(index, next(fine_enough, 1))


class Mosaic:
    """Boxes are in pixels of the zoom. Load them from the top down, since tiles above the last ones are dropped."""

    def __init__(self, reader: Reader, zoom: Zoom) -> None:
        self._reader = reader
        self._zoom = zoom
        level = reader.levels[zoom.level]
        self.downsample = level.downsample * zoom.shrink
        self.width = level.width // zoom.shrink
        self.height = level.height // zoom.shrink
        self._tile_width = level.tile_width // zoom.shrink
        self._tile_height = level.tile_height // zoom.shrink
        self._tiles: dict[Position, Pixels | None] = {}
        self._first_row = 0

    def load(self, boxes: Sequence[Box]) -> None:
        """Decode the tiles under these boxes that are not at hand, in one call to the reader."""
        first_row = min(top for _, top, _, _ in boxes) // self._tile_height
        if first_row > self._first_row:
            self._tiles = {position: tile for position, tile in self._tiles.items() if position[0] >= first_row}
        self._first_row = first_row
        needed = {position for box in boxes for position in self._positions(box)}
        if new := sorted(position for position in needed if position not in self._tiles):
            self._tiles.update(zip(new, self._reader.read_tiles(self._zoom.level, new, self._zoom.shrink), strict=True))

    def read(self, box: Box) -> Pixels | None:
        """Load a box and return its pixels, or None if a corrupt tile lies under it."""
        left, top, right, bottom = box
        pixels = np.empty((bottom - top, right - left, 3), np.uint8)
        self.load([box])
        return pixels if self.paste(box, pixels) else None

    def _positions(self, box: Box) -> list[Position]:
        left, top, right, bottom = box
        right = min(right, self.width)
        bottom = min(bottom, self.height)
        if left >= right or top >= bottom:
            return []
        rows = range(top // self._tile_height, (bottom - 1) // self._tile_height + 1)
        columns = range(left // self._tile_width, (right - 1) // self._tile_width + 1)
        return [(row, column) for row in rows for column in columns]

    def paste(self, box: Box, pixels: Pixels) -> bool:
        """Fill `pixels` with a loaded box, white beyond the slide. Return False if a corrupt tile lies under it."""
        left, top, right, bottom = box
        if right > self.width or bottom > self.height:
            pixels[:] = WHITE
            right = min(right, self.width)
            bottom = min(bottom, self.height)
        for row, column in self._positions(box):
            if (tile := self._tiles[row, column]) is None:
                return False
            x = column * self._tile_width
            y = row * self._tile_height
            x0 = max(left, x)
            x1 = min(right, x + self._tile_width)
            y0 = max(top, y)
            y1 = min(bottom, y + self._tile_height)
            pixels[y0 - top : y1 - top, x0 - left : x1 - left] = tile[y0 - y : y1 - y, x0 - x : x1 - x]
        return True
