"""The raw-tile reader, for Aperio, OME and generic tiled TIFF. On a CPU it is the fastest."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from openslide import OpenSlide
from tifffile import COMPRESSION, TiffFile, TiffFileError

from featcache.slides.errors import UnsupportedError
from featcache.slides.reader import Level, Pixels, Position, Reader, shrunk, white
from featcache.slides.tiff_layout import find_pyramid
from featcache.slides.tiff_level import TRUNCATED, Planes, TiffLevel, have_same_mean, same_place
from featcache.slides.tile_codecs import is_colour_jpeg
from featcache_stats.common.errors import SlideError


class TiffReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        # Other vendors' TIFFs overlap or offset their tiles, which only OpenSlide undoes.
        if OpenSlide.detect_format(path) not in ("aperio", "generic-tiff", None):
            raise UnsupportedError
        try:
            self._tiff = TiffFile(path)
        except TiffFileError:
            raise UnsupportedError from None
        try:
            self._describe()
        except BaseException:
            self._tiff.close()
            raise

    def _describe(self) -> None:
        if not self._tiff.pages:
            raise SlideError(TRUNCATED)
        pyramid, self.spacing = find_pyramid(self._tiff)
        base = pyramid[0][0]
        if not base.is_tiled:
            raise UnsupportedError
        self.tiff_levels = [TiffLevel(pages, base) for pages in pyramid]
        if base.compression == COMPRESSION.JPEG_2000_LOSSY:
            # libvips 8.14 converts each level to YCbCr once more than the one before, so only the first is right.
            agreeing = takewhile(lambda pair: _have_one_colour(*pair), pairwise(self.tiff_levels))
            self.tiff_levels = self.tiff_levels[: 1 + len(list(agreeing))]
        self.levels = [level.shape for level in self.tiff_levels]
        self.icc_profile = base.iccprofile
        self.is_jpeg = all(is_colour_jpeg(level.page) for level in self.tiff_levels)
        self.present: list[NDArray[np.bool_]] = []  # for each level, the tiles that are taken from the file
        for index in range(len(self.levels)):
            self.present.append(self._present_tiles(index))

    def _present_tiles(self, index: int) -> NDArray[np.bool_]:
        present = np.asarray(self.tiff_levels[index].lengths.all(axis=2))
        if index and self._tiff.is_svs:
            # Aperio's encoder at times drops a tile, and may then garble the coarser tile that it makes from it.
            finer, level = self.levels[index - 1 : index + 1]
            centres = (np.argwhere(~self.present[index - 1]) + 0.5) * finer.tile_span
            rows, columns = np.minimum(centres // level.tile_span, np.array(present.shape) - 1).astype(int).T
            present[rows, columns] = False
        return present

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        return [
            self.tiff_levels[level].decode(planes, shrink) if planes else self.absent_tile(level, position, shrink)
            for position, planes in zip(positions, self.stored(level, positions), strict=True)
        ]

    def stored(self, level: int, positions: Sequence[Position]) -> list[Planes]:
        """Read the tiles as they are stored. One that is absent has no planes."""
        started = time.perf_counter()
        present = self.present[level]
        tiles = [self.tiff_levels[level].stored(position) if present[position] else [] for position in positions]
        self.storage_seconds += time.perf_counter() - started
        return tiles

    def absent_tile(self, index: int, position: Position, shrink: int) -> Pixels | None:
        """A tile that the file lacks is made from the next finer level, and is white where nothing was scanned."""
        level = self.levels[index]
        if not index or not self.present[0][self._tiles_under(level, position, self.levels[0])].any():
            return white(level.tile_height // shrink, level.tile_width // shrink)
        finer = self.levels[index - 1]
        rows, columns = self._tiles_under(level, position, finer)
        strips = []
        for row in range(rows.start, rows.stop):
            tiles = self.read_tiles(index - 1, [(row, column) for column in range(columns.start, columns.stop)], 1)
            if any(tile is None for tile in tiles):
                return None
            strips.append(np.hstack(tiles))
        corner = np.array(position) * level.tile_span - np.array([rows.start, columns.start]) * finer.tile_span
        top, left = np.round(corner / finer.downsample).astype(int)
        height, width = np.round(level.tile_span / finer.downsample).astype(int)
        inside = np.vstack(strips)[top : top + height, left : left + width]
        area = white(height, width)
        area[: inside.shape[0], : inside.shape[1]] = inside
        tile = cv2.resize(area, (level.tile_width, level.tile_height), interpolation=cv2.INTER_AREA)
        return shrunk(np.asarray(tile, np.uint8), shrink)

    @staticmethod
    def _tiles_under(level: Level, position: Position, finer: Level) -> tuple[slice, slice]:
        """The rows and columns of a finer level's tiles that one tile covers."""
        ratios = level.tile_span / finer.tile_span
        rows, columns = (
            slice(min(math.floor(place * ratio), count - 1), min(math.ceil((place + 1) * ratio), count))
            for place, ratio, count in zip(position, ratios, (finer.rows, finer.columns), strict=True)
        )
        return rows, columns

    def close(self) -> None:
        self._tiff.close()


def _have_one_colour(finer: TiffLevel, coarser: TiffLevel) -> bool:
    if not finer.samples():
        return True
    pictures = same_place(finer, coarser)
    return pictures is not None and have_same_mean(*pictures)
