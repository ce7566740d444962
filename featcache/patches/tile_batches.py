"""Batches of patches as the JPEG tiles under them, for a GPU to decode and cut."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from featcache.patches.cutting import Cut, Room, decoded_side, zoomed_corners
from featcache.patches.mosaic import choose_zoom
from featcache.slides.errors import GpuDecodingError
from featcache.slides.nvjpeg import CodedTiles, NvjpegReader
from featcache.slides.reader import Pixels, Position, white

_BATCH_PIXELS = 75_000_000  # of the tiles in one batch, which is what bounds the GPU's memory
_BAND = 16  # rows of patches. Tiles on a batch's border are decoded twice, so batches are made nearly square.


@dataclass(frozen=True)
class JpegFiles:
    """JPEG files, each a stack of tiles."""

    content: NDArray[np.uint8]  # the files, end to end
    ends: list[int]
    counts: list[int]  # of the tiles in each
    tile_size: tuple[int, int]  # height and width
    ycbcr: bool  # or else they hold RGB
    interpolated: bool  # whether subsampled colour is interpolated, as libjpeg does at full size, or repeated

    def split(self) -> list[NDArray[np.uint8]]:
        return np.split(self.content, self.ends[:-1])


@dataclass(frozen=True)
class TileBatch:
    """Tiles are numbered through the files, and then through the decoded ones. Lengths are in shrunk pixels."""

    rows: NDArray[np.intp]  # of the slide's grid; those over a corrupt tile are left out
    files: JpegFiles
    shrink: int
    decoded: Pixels  # (m, height, width, 3), already shrunk; the last is white
    witness: tuple[int, Pixels] | None  # the number of one tile in the files, and its pixels by libjpeg
    tiles: NDArray[np.intp]  # (n, k, k): the numbers of the tiles under each patch
    offsets: NDArray[np.intp]  # (n, 2): x and y of each patch in its first tile
    inside: NDArray[np.intp]  # (n, 2): how much of its width and height lies inside the slide
    side: int


class TileBatcher:
    def __init__(self, reader: NvjpegReader, cut: Cut) -> None:
        self._reader = reader
        self._cut = cut
        self._zoom = choose_zoom(reader.levels, cut.footprint / cut.sampling.patch_size)
        self._level = level = reader.levels[self._zoom.level]
        self._downsample = level.downsample * self._zoom.shrink
        self._side = decoded_side(cut.footprint, self._downsample)
        self._tile = np.array([level.tile_width, level.tile_height]) // self._zoom.shrink
        self._extent = np.array([level.width, level.height]) // self._zoom.shrink

    def batches(self, rows: NDArray[np.intp], coords: NDArray[np.int32], room: Room) -> Iterator[TileBatch]:
        """Batch the patches at `coords`, in an order of their own."""
        band = (coords[:, 1] - coords[:, 1].min()) // (_BAND * self._cut.footprint)
        order = np.lexsort((np.where(band % 2, -coords[:, 0], coords[:, 0]), band))
        corners = zoomed_corners(coords, self._downsample)
        size = self._cut.batch_size
        while len(order):
            part = order[:size]
            under = self._tiles_under(corners[part])
            if len(part) > 1 and self._pixels_needed(under) > _BATCH_PIXELS:
                size = len(part) // 2
            else:
                yield self._batch(rows[part], corners[part], under, room)
                order = order[size:]

    def _pixels_needed(self, under: NDArray[np.intp]) -> int:
        """The device holds each tile as it is decoded, and then a shrunk copy for each patch over it."""
        return int(max(len(np.unique(under)) * self._zoom.shrink**2, under.size) * self._tile.prod())

    def _tiles_under(self, corners: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return (n, k, k) places in the level's tile index, with -1 where a patch needs no tile."""
        first = corners // self._tile
        last = (np.minimum(corners + self._side, self._extent) - 1) // self._tile
        steps = np.arange(((corners % self._tile + self._side - 1) // self._tile).max() + 1)
        columns = first[:, 0, None, None] + steps
        rows = first[:, 1, None, None] + steps[:, None]
        needed = (columns <= last[:, 0, None, None]) & (rows <= last[:, 1, None, None])
        return np.where(needed, rows * self._level.columns + columns, -1)

    def _batch(
        self, rows: NDArray[np.intp], corners: NDArray[np.intp], under: NDArray[np.intp], room: Room
    ) -> TileBatch:
        index, shrink = self._zoom
        places, places_under = np.unique(under, return_inverse=True)
        positions = [divmod(place, self._level.columns) for place in places.tolist()]
        needed = [position for position in positions if position[0] >= 0]
        coded = self._reader.coded_tiles(index, needed, shrink)
        numbers = {position: number for number, position in enumerate([*coded.positions, *coded.decoded])}
        white_number = len(numbers)
        numbered = [numbers.get(position, -1) if position[0] >= 0 else white_number for position in positions]
        tiles = np.array(numbered)[places_under].reshape(under.shape)
        readable = (tiles >= 0).all(axis=(1, 2))
        return TileBatch(
            rows=rows[readable],
            files=self._files(coded, room),
            shrink=shrink,
            decoded=np.stack([*coded.decoded.values(), white(*self._tile[::-1])]),
            witness=self._witness(coded.positions),
            tiles=tiles[readable],
            offsets=(corners % self._tile)[readable],
            inside=(self._extent - corners)[readable],
            side=self._side,
        )

    def _files(self, coded: CodedTiles, room: Room) -> JpegFiles:
        ends = np.cumsum([len(file) for file in coded.files], dtype=int).tolist()
        content = room((ends[-1],)) if ends else np.empty(0, np.uint8)
        for file, end in zip(coded.files, ends, strict=True):
            content.data[end - len(file) : end] = file
        total = len(coded.positions)
        return JpegFiles(
            content=content,
            ends=ends,
            counts=np.diff([*range(0, total, coded.tiles_a_file), total]).tolist(),
            tile_size=(self._level.tile_height, self._level.tile_width),
            ycbcr=self._reader.tiff_levels[self._zoom.level].colours.ycbcr,
            interpolated=self._zoom.shrink == 1,
        )

    def _witness(self, positions: list[Position]) -> tuple[int, Pixels] | None:
        """Decode the largest tile, which has the most to get wrong."""
        if not positions:
            return None
        index, shrink = self._zoom
        number = int(self._reader.tiff_levels[index].lengths[tuple(np.transpose(positions))].argmax())
        pixels = self._reader.read_tiles(index, [positions[number]], shrink)[0]
        if pixels is None:
            raise GpuDecodingError("one of its tiles is damaged in a way that only a full decode shows")
        return number, pixels
