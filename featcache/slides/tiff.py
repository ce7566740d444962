"""The raw-tile reader, for Aperio, OME and generic tiled TIFF. On a CPU it is the fastest."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from openslide import OpenSlide
from tifffile import PLANARCONFIG, TiffFile, TiffFileError

from featcache.slides.errors import UnsupportedError
from featcache.slides.reader import MAX_TILE_SIDE, Level, Pixels, Position, Reader, check_size, stated_bounds, white
from featcache.slides.tiff_layout import Pages, find_pyramid
from featcache.slides.tile_codecs import DAMAGE, JPEG_2000, check_jpeg_2000, is_colour_jpeg, tile_decoder
from featcache_stats.common.errors import SlideError

_TRUNCATED = "the file is cut short or its tile index is damaged; copy or download it again"


class TiffReader(Reader):
    def __init__(self, path: Path) -> None:
        # Other vendors' TIFFs overlap or offset their tiles, which only OpenSlide undoes.
        if OpenSlide.detect_format(path) not in ("aperio", "generic-tiff", None):
            raise UnsupportedError
        try:
            self._tiff = TiffFile(path)
        except TiffFileError:
            raise UnsupportedError from None
        try:
            self._describe(path)
        except BaseException:
            self._tiff.close()
            raise

    def _describe(self, path: Path) -> None:
        if not self._tiff.pages:
            raise SlideError(_TRUNCATED)
        self._pages, self.spacing = find_pyramid(self._tiff)
        base = self._pages[0][0]
        if not base.is_tiled:
            raise UnsupportedError
        self.levels = [self._level(pages) for pages in self._pages]
        self._decoders = [tile_decoder(pages[0]) for pages in self._pages]
        self.icc_profile = base.iccprofile
        self.is_jpeg = all(is_colour_jpeg(pages[0]) for pages in self._pages)
        if not all(base.databytecounts) and OpenSlide.detect_format(path):
            # QuPath crops a sparse file to the bounds that OpenSlide finds.
            with OpenSlide(path) as slide:
                self.bounds = stated_bounds(slide.properties)

    def _level(self, pages: Pages) -> Level:
        base, page = self._pages[0][0], pages[0]
        check_size(page.imagewidth, page.imagelength)
        full, size = (base.imagewidth, base.imagelength), (page.imagewidth, page.imagelength)
        level = Level.below(full, size, sum(full) / sum(size), (page.tilewidth, page.tilelength))
        if max(level.tile_width, level.tile_height) > MAX_TILE_SIDE:
            raise SlideError(f"its header claims tiles beyond the limit of {MAX_TILE_SIDE:,} pixels a side")
        for each in pages:
            if not len(each.dataoffsets) == len(each.databytecounts) >= level.rows * level.columns:
                raise SlideError(_TRUNCATED)
            if np.add(each.dataoffsets, each.databytecounts).max() > self._tiff.filehandle.size:
                raise SlideError(_TRUNCATED)
        return level

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        return [self._decode(level, planes, shrink) for planes in self.stored(level, positions)]

    def stored(self, level: int, positions: Sequence[Position]) -> list[list[bytes]]:
        """Read the tiles as they are stored: for each, one string of bytes or one for each colour."""
        shape, pages, file = self.levels[level], self._pages[level], self._tiff.filehandle
        separate = pages[0].planarconfig == PLANARCONFIG.SEPARATE and len(pages) == 1
        planes = [(page, plane * shape.rows * shape.columns) for page in pages for plane in range(3 if separate else 1)]
        started = time.perf_counter()
        tiles: list[list[bytes]] = []
        for row, column in positions:
            tiles.append([])
            for page, first in planes:
                index = first + row * shape.columns + column
                file.seek(page.dataoffsets[index])
                tiles[-1].append(file.read(page.databytecounts[index]))
        self.storage_seconds += time.perf_counter() - started
        return tiles

    def is_intact(self, level: int, planes: list[bytes]) -> bool:
        """Check a stored tile as cheaply as can be, for decoders that do not notice damage."""
        if self._pages[level][0].compression not in JPEG_2000:
            return self._decode(level, planes, 8) is not None
        try:
            for data in planes:
                check_jpeg_2000(data)
        except DAMAGE:
            return False
        return True

    def _decode(self, level: int, planes: list[bytes], shrink: int) -> Pixels | None:
        if not all(planes):
            return white(self.levels[level].tile_height // shrink, self.levels[level].tile_width // shrink)
        try:
            decoded = [self._decoders[level](data, shrink) for data in planes]
        except DAMAGE:
            return None
        return decoded[0] if len(decoded) == 1 else np.dstack(decoded)

    def close(self) -> None:
        self._tiff.close()
