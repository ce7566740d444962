"""The interface that every reader offers: a pyramid of levels, read a tile at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache_stats.common.errors import SlideError

MAX_SIDE = 1_000_000  # pixels; a whole-mount slide at 40× has about 400,000
MAX_TILE_SIDE = 8192
WHITE = 255

Pixels = NDArray[np.uint8]  # (..., height, width, 3), RGB
Position = tuple[int, int]  # a tile's row and column


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float  # level-0 pixels for each of this level's
    tile_width: int
    tile_height: int

    @classmethod
    def below(cls, base: tuple[int, int], size: tuple[int, int], downsample: float, tile: tuple[int, int]) -> Self:
        """Make a level of a slide whose level 0 has the size `base`."""
        # A ratio such as 4.0003 is a factor of 4 whose size was rounded; taken as it is, it would stretch the level.
        whole = round(downsample)
        rounded = all(abs(full / whole - side) <= 1 for full, side in zip(base, size, strict=True))
        return cls(*size, whole if rounded else downsample, *tile)

    @property
    def columns(self) -> int:
        return -(-self.width // self.tile_width)

    @property
    def rows(self) -> int:
        return -(-self.height // self.tile_height)

    @property
    def tile_span(self) -> NDArray[np.float64]:
        """A tile's height and width in level-0 pixels."""
        return np.array([self.tile_height, self.tile_width], float) * self.downsample


class Reader(ABC):
    """An open slide. The constructor takes a path, and raises UnsupportedError for a file of another format."""

    levels: Sequence[Level]  # from fine to coarse
    spacing: tuple[float, float] | None = None  # the µm/px in x and y that the file claims
    bounds: tuple[int, int] = (0, 0)  # where the scanned area starts at level 0, which is QuPath's origin
    icc_profile: bytes | None = None
    storage_seconds = 0.0  # spent waiting for bytes, where the reader can tell

    @abstractmethod
    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        """Decode tiles, averaging each `shrink` × `shrink` pixels into one.

        A tile that the scanner skipped is white, and a corrupt one is None. What lies beyond the level is undefined.
        """

    def close(self) -> None:  # noqa: B027
        """Release the file."""


def check_size(width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE:
        raise SlideError(
            f"its header claims {width:,} × {height:,} pixels, and the limit is {MAX_SIDE:,} a side; "
            "the file is probably damaged"
        )


def white(height: int, width: int) -> Pixels:
    return np.full((height, width, 3), WHITE, np.uint8)


def shrunk(pixels: Pixels, shrink: int) -> Pixels:
    """Average blocks of `shrink` × `shrink` pixels, dropping a partial last row or column of them."""
    if shrink == 1:
        return pixels
    height = pixels.shape[0] // shrink
    width = pixels.shape[1] // shrink
    if not height or not width:
        return white(height, width)
    whole = pixels[: height * shrink, : width * shrink]
    return np.asarray(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def on_white(pixels: Pixels) -> Pixels:
    """Flatten RGBA pixels onto white; RGB pixels stay as they are."""
    if pixels.shape[2] == 3:
        return pixels
    colour = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), np.uint8)
    alpha = pixels[..., 3:]
    if alpha.min() == WHITE:
        return colour
    return (WHITE - (WHITE - colour).astype(np.uint16) * alpha // WHITE).astype(np.uint8)
