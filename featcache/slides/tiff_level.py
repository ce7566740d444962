"""One level of a tiled TIFF: its tiles as they are stored, and as pixels."""

from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from tifffile import PLANARCONFIG, TiffPage

from featcache.slides import jpeg2000_streams
from featcache.slides.reader import MAX_TILE_SIDE, Level, Pixels, Position, check_size
from featcache.slides.tiff_colours import Colours, check_layout, tile_colours
from featcache.slides.tiff_layout import Pages
from featcache.slides.tile_codecs import DAMAGE, JPEG_2000, TileDecoder, tile_decoder
from featcache_stats.common.errors import SlideError

TRUNCATED = "the file is cut short or its tile index is damaged; copy or download it again"
_MOST_DRIFT = 12  # grey levels between the mean colours of one place at two levels

Planes = list[bytes]  # a stored tile: one string of bytes, or one for each colour


class TiffLevel:
    def __init__(self, pages: Pages, base: TiffPage) -> None:
        self.page = page = pages[0]
        check_layout(page)
        check_size(page.imagewidth, page.imagelength)
        if max(page.tilewidth, page.tilelength) > MAX_TILE_SIDE:
            raise SlideError(f"its header claims tiles beyond the limit of {MAX_TILE_SIDE:,} pixels a side")
        full_size = base.imagewidth, base.imagelength
        size = page.imagewidth, page.imagelength
        self.shape = Level.below(full_size, size, sum(full_size) / sum(size), (page.tilewidth, page.tilelength))
        self._file = page.parent.filehandle
        self._offsets, self.lengths = self._tile_index(pages)

    def _tile_index(self, pages: Pages) -> NDArray[np.int64]:
        """Return where each tile starts and how many bytes it takes, both as (rows, columns, planes)."""
        planes_a_page = 3 if self.page.planarconfig == PLANARCONFIG.SEPARATE and len(pages) == 1 else 1
        count = planes_a_page * self.shape.rows * self.shape.columns
        if not all(len(page.dataoffsets) == len(page.databytecounts) >= count for page in pages):
            raise SlideError(TRUNCATED)
        index = np.hstack([np.array([page.dataoffsets[:count], page.databytecounts[:count]]) for page in pages])
        if index.sum(axis=0, where=index[1] > 0).max() > self._file.size:
            raise SlideError(TRUNCATED)
        return np.moveaxis(index.reshape(2, -1, self.shape.rows, self.shape.columns), 1, -1)

    def stored(self, position: Position) -> Planes:
        planes = []
        for offset, length in zip(self._offsets[position].tolist(), self.lengths[position].tolist(), strict=True):
            self._file.seek(offset)
            planes.append(self._file.read(length))
        return planes

    def samples(self, among: NDArray[np.bool_] | None = None) -> list[Position]:
        """The largest tile, which is usually tissue, a middling one, and the smallest, which is usually glass."""
        sizes = self.lengths.min(axis=2) * (True if among is None else among)
        # Tiles that reach past the edge may be padded with anything.
        whole_rows = max(1, self.shape.height // self.shape.tile_height)
        whole_columns = max(1, self.shape.width // self.shape.tile_width)
        sizes = sizes[:whole_rows, :whole_columns]
        ranked = np.argwhere(sizes)[np.argsort(sizes[sizes > 0], kind="stable")].tolist()
        chosen = [ranked[-1], ranked[len(ranked) // 2], ranked[0]] if ranked else []
        return list(dict.fromkeys((row, column) for row, column in chosen))

    @cached_property
    def colours(self) -> Colours:
        return tile_colours(self.page, [self.stored(position)[0] for position in self.samples()])

    @cached_property
    def _decoder(self) -> TileDecoder:
        return tile_decoder(self.page, ycbcr=self.colours.ycbcr)

    def decode(self, planes: Planes, shrink: int) -> Pixels | None:
        """Return None for a corrupt tile."""
        decoder = self._decoder
        try:
            decoded = [decoder(data, shrink) for data in planes]
        except DAMAGE:
            return None
        return decoded[0] if len(decoded) == 1 else np.dstack(decoded)

    def is_intact(self, planes: Planes) -> bool:
        """Check a stored tile as cheaply as can be, for decoders that do not notice damage."""
        if self.page.compression not in JPEG_2000:
            return self.decode(planes, 8) is not None
        try:
            for data in planes:
                jpeg2000_streams.check(data)
        except DAMAGE:
            return False
        return True


def same_place(finer: TiffLevel, coarser: TiffLevel) -> tuple[Pixels, Pixels] | None:
    """Return one place as each of two levels shows it, or None if a tile there is missing or corrupt."""
    if not (positions := finer.samples()):
        return None
    place, corner = np.divmod(positions[0] * finer.shape.tile_span, coarser.shape.tile_span)
    row, column = place.astype(int).tolist()
    if row >= coarser.shape.rows or column >= coarser.shape.columns or not coarser.lengths[row, column].all():
        return None
    fine = finer.decode(finer.stored(positions[0]), 1)
    coarse = coarser.decode(coarser.stored((row, column)), 1)
    if fine is None or coarse is None:
        return None
    fine = fine[: finer.shape.height, : finer.shape.width]
    shared = np.minimum(np.multiply(fine.shape[:2], finer.shape.downsample), coarser.shape.tile_span - corner)

    def part(pixels: Pixels, start: NDArray[np.float64], downsample: float) -> Pixels:
        top, left = (start / downsample).astype(int)
        height, width = np.ceil(shared / downsample).astype(int)
        return pixels[top : top + height, left : left + width]

    return part(fine, np.zeros(2), finer.shape.downsample), part(coarse, corner, coarser.shape.downsample)


def have_same_mean(first: Pixels, second: Pixels) -> bool:
    return bool(np.abs(np.subtract(cv2.mean(first), cv2.mean(second))).max() <= _MOST_DRIFT)
