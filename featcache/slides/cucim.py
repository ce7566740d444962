"""The cuCIM reader, which decodes Aperio and generic TIFF tiles on the CPU or on a GPU.

cuCIM turns a corrupt tile into wrong pixels and fills a missing one with black, so the file's structure comes from
the raw-tile reader and each tile is checked before cuCIM sees it.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cucim.clara import CuImage
from tifffile import COMPRESSION

from featcache.slides.reader import Position, ReaderError, UnsupportedError, shrunk, white
from featcache.slides.tiff import TiffReader

_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)


class CucimReader(TiffReader):
    def _describe(self, path: Path) -> None:
        super()._describe(path)
        # Some other codecs crash cuCIM as it opens the file.
        if self._tiff.is_ome or any(page.compression not in _CODECS or page.ndim != 3 for page, *_ in self._pages):
            raise UnsupportedError
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "slide.svs" if self._tiff.is_svs else "slide.tif")  # cuCIM goes by the extension
            link.symlink_to(path.resolve())
            try:
                self._image = CuImage(str(link))
            except (ValueError, RuntimeError) as error:
                raise ReaderError(f"cuCIM cannot open it ({error})") from None
        sizes = list(self._image.resolutions["level_dimensions"])
        if any((level.width, level.height) not in sizes for level in self.levels):
            raise UnsupportedError
        self._numbers = [sizes.index((level.width, level.height)) for level in self.levels]

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        stored = dict(zip(positions, self.stored(level, positions), strict=True))
        sound = [position for position, planes in stored.items() if all(planes) and self.is_intact(level, planes)]
        tiles = dict(zip(sound, self._decode_sound(level, sound, shrink), strict=True)) if sound else {}
        blank = self._blank(self.levels[level].tile_height // shrink, self.levels[level].tile_width // shrink)
        return [tiles.get(position) if all(stored[position]) else blank for position in positions]

    def _request(self, level: int, positions: Sequence[Position]) -> tuple[list[list[int]], list[int], int]:
        """Give the level-0 corners, the size and the level by which cuCIM knows these tiles."""
        shape, number = self.levels[level], self._numbers[level]
        downsample = self._image.resolutions["level_downsamples"][number]
        # cuCIM truncates, so aim at the middle of a level pixel.
        corners = (np.array(positions)[:, ::-1] * (shape.tile_width, shape.tile_height) + 0.5) * downsample
        return corners.astype(int).tolist(), [shape.tile_width, shape.tile_height], number

    def _decode_sound(self, level: int, positions: Sequence[Position], shrink: int) -> Sequence[Any]:
        corners, size, number = self._request(level, positions)
        return [shrunk(np.array(self._image.read_region(corner, size, number)), shrink) for corner in corners]

    def _blank(self, height: int, width: int) -> Any:
        return white(height, width)

    def close(self) -> None:
        self._image.close()
        super().close()
