"""Rectangles of one level, put together from tiles that are each decoded once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from featcache.slides.reader import WHITE, Level, Position, Reader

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
    fitting = (each for each in _SHRINKS if level.tile_width % each == level.tile_height % each == 0)
    return Zoom(index, next((each for each in fitting if level.downsample * each <= downsample * TOLERANCE), 1))


class Mosaic:
    """Boxes are in pixels of the zoom. Ask for them from the top down, since tiles above the last ones are dropped."""

    def __init__(self, reader: Reader, zoom: Zoom) -> None:
        self._reader, self._zoom = reader, zoom
        level = reader.levels[zoom.level]
        self.downsample = level.downsample * zoom.shrink
        self.width, self.height = level.width // zoom.shrink, level.height // zoom.shrink
        self._tile_width, self._tile_height = level.tile_width // zoom.shrink, level.tile_height // zoom.shrink
        self._tiles: dict[Position, Any] = {}

    def read(self, boxes: Sequence[Box]) -> Iterator[Any]:
        """Yield each box's pixels, white beyond the slide, or None if a corrupt tile lies under it."""
        needed = [self._positions(box) for box in boxes]
        first_row = min(top for _, top, _, _ in boxes) // self._tile_height
        self._tiles = {position: tile for position, tile in self._tiles.items() if position[0] >= first_row}
        if new := sorted({position for positions in needed for position in positions} - self._tiles.keys()):
            self._tiles.update(zip(new, self._decode(new), strict=True))
        return (self._assemble(box, positions) for box, positions in zip(boxes, needed, strict=True))

    def _positions(self, box: Box) -> list[Position]:
        left, top, right, bottom = box
        right, bottom = min(right, self.width), min(bottom, self.height)
        if left >= right or top >= bottom:
            return []
        rows = range(top // self._tile_height, (bottom - 1) // self._tile_height + 1)
        columns = range(left // self._tile_width, (right - 1) // self._tile_width + 1)
        return [(row, column) for row in rows for column in columns]

    def _assemble(self, box: Box, positions: list[Position]) -> Any:
        left, top, right, bottom = box
        pixels = self._canvas(bottom - top, right - left)
        if right > self.width or bottom > self.height:
            pixels[:] = WHITE
            right, bottom = min(right, self.width), min(bottom, self.height)
        for row, column in positions:
            if (tile := self._tiles[row, column]) is None:
                return None
            x, y = column * self._tile_width, row * self._tile_height
            x0, y0, x1, y1 = (
                max(left, x),
                max(top, y),
                min(right, x + self._tile_width),
                min(bottom, y + self._tile_height),
            )
            pixels[y0 - top : y1 - top, x0 - left : x1 - left] = tile[y0 - y : y1 - y, x0 - x : x1 - x]
        return pixels

    def _decode(self, positions: list[Position]) -> list[Any]:
        return self._reader.read_tiles(self._zoom.level, positions, self._zoom.shrink)

    def _canvas(self, height: int, width: int) -> Any:
        return np.empty((height, width, 3), np.uint8)
