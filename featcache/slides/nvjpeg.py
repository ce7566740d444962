"""The CPU's part in decoding JPEG tiles on a GPU: reading them, checking them and making them whole files."""

from collections.abc import Sequence
from dataclasses import dataclass

from featcache.slides import jpeg_streams
from featcache.slides.errors import UnsupportedError
from featcache.slides.reader import Pixels, Position
from featcache.slides.tiff import TiffReader

_LARGEST_TILE = 1024  # pixels a side; with larger ones, too little of a batch would lie under its patches


@dataclass(frozen=True)
class CodedTiles:
    """Tiles by their positions. One that is corrupt is in neither."""

    streams: dict[Position, bytes]  # JPEG files that are well formed
    decoded: dict[Position, Pixels]  # the others, which the CPU has decoded and shrunk


class NvjpegReader(TiffReader):
    """Reads as the raw-tile reader does, and can also hand its tiles on undecoded."""

    def _describe(self) -> None:
        super()._describe()
        too_large = any(max(level.tile_width, level.tile_height) > _LARGEST_TILE for level in self.levels)
        if not self.is_jpeg or too_large:
            raise UnsupportedError
        self._headers: dict[int, jpeg_streams.Header] = {}
        for index, level in enumerate(self.tiff_levels):
            sound = filter(level.is_intact, map(level.stored, level.samples()))
            try:
                headers = [jpeg_streams.Header.of(tile, level.page.jpegtables) for (tile,) in sound]
            except ValueError:
                raise UnsupportedError from None
            # A writer that fits Huffman tables to each tile gives each a header of its own, which nothing vouches for.
            if len(set(headers)) != 1 or not headers[0].is_baseline:
                raise UnsupportedError
            self._headers[index] = headers[0]

    def coded_tiles(self, index: int, positions: Sequence[Position], shrink: int) -> CodedTiles:
        level = self.tiff_levels[index]
        header = self._headers[index]
        prefix = jpeg_streams.prefix(level.page.jpegtables, ycbcr=level.colours.ycbcr)
        skipped = len(header.content) - len(jpeg_streams.without_application_markers(header.content))
        tiles = CodedTiles({}, {})
        for position, planes in zip(positions, self.stored(index, positions), strict=True):
            if planes and jpeg_streams.is_well_formed(planes[0], header):
                tiles.streams[position] = prefix + memoryview(planes[0])[skipped:]
            elif (pixels := self.read_tiles(index, [position], shrink)[0]) is not None:
                tiles.decoded[position] = pixels
        return tiles
