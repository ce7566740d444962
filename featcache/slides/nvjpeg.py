"""The CPU's part in decoding JPEG tiles on a GPU: reading them, checking them and making them whole files."""

from collections.abc import Sequence
from dataclasses import dataclass

from featcache.slides import jpeg_streams
from featcache.slides.errors import UnsupportedError
from featcache.slides.reader import Level, Pixels, Position
from featcache.slides.tiff import TiffReader

_LARGEST_TILE = 1024  # pixels a side; with larger ones, too little of a batch would lie under its patches
# The driver spends as long on each file as the engines do on a tile, so tiles are stacked to about this many pixels.
_FILE_HEIGHT = 8192


@dataclass(frozen=True)
class CodedTiles:
    """A tile that is corrupt is neither among the `positions` nor among the `decoded`."""

    positions: list[Position]  # of the tiles that are well formed
    files: list[bytes]  # those tiles as JPEG files, stacked from the top down
    tiles_a_file: int  # in all but the last
    decoded: dict[Position, Pixels]  # the other tiles, which the CPU has decoded and shrunk


class NvjpegReader(TiffReader):
    """Reads as the raw-tile reader does, and can also hand its tiles on undecoded."""

    def _describe(self) -> None:
        super()._describe()
        if not self.is_jpeg or not all(map(_suits_the_engines, self.levels)):
            raise UnsupportedError
        self._headers: dict[int, jpeg_streams.Header] = {}
        for index, level in enumerate(self.tiff_levels):
            sound = filter(level.is_intact, map(level.stored, level.samples()))
            try:
                headers = [jpeg_streams.Header.of(tile, level.page.jpegtables) for (tile,) in sound]
            except ValueError:
                raise UnsupportedError from None
            # A writer that fits Huffman tables to each tile gives each a header of its own, which nothing vouches for.
            if len(set(headers)) != 1 or not headers[0].is_baseline or headers[0].size != level.page.chunks[:2]:
                raise UnsupportedError
            self._headers[index] = headers[0]

    def coded_tiles(self, index: int, positions: Sequence[Position], shrink: int) -> CodedTiles:
        level = self.tiff_levels[index]
        header = self._headers[index]
        sound = {}
        decoded = {}
        for position, planes in zip(positions, self.stored(index, positions), strict=True):
            if planes and jpeg_streams.is_well_formed(planes[0], header):
                sound[position] = planes[0]
            elif (pixels := self.read_tiles(index, [position], shrink)[0]) is not None:
                decoded[position] = pixels
        # Subsampled colour is interpolated at full size, and would run from one tile into the next.
        stackable = not header.has_restarts and not (header.is_subsampled and shrink == 1)
        count = max(1, _FILE_HEIGHT // level.shape.tile_height) if stackable else 1
        prefix = jpeg_streams.prefix(level.page.jpegtables, ycbcr=level.colours.ycbcr)
        tiles = list(sound.values())
        stacks = (tiles[start : start + count] for start in range(0, len(tiles), count))
        return CodedTiles(
            list(sound), [prefix + jpeg_streams.stacked(stack, header) for stack in stacks], count, decoded
        )


def _suits_the_engines(level: Level) -> bool:
    """TIFF asks for sides that divide by 16, which makes a tile a whole number of JPEG's blocks."""
    return all(side % 16 == 0 and side <= _LARGEST_TILE for side in (level.tile_width, level.tile_height))
