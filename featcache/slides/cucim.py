"""The cuCIM reader, which decodes Aperio and generic TIFF tiles on the CPU.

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

from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.reader import Pixels, Position, shrunk
from featcache.slides.tiff import TiffReader
from featcache.slides.tiff_level import Planes

_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)
_EXTENSIONS = (".svs", ".tif", ".tiff")  # cuCIM goes by these, and only in small letters


class CucimReader(TiffReader):
    def _describe(self) -> None:
        super()._describe()
        path = self.path
        pages = [level.page for level in self.tiff_levels]
        # Some other codecs crash cuCIM as it opens the file.
        if self._tiff.is_ome or any(page.compression not in _CODECS or page.ndim != 3 for page in pages):
            raise UnsupportedError
        if not all(level.colours.as_tagged for level in self.tiff_levels):
            raise UnsupportedError
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "slide.svs" if self._tiff.is_svs else "slide.tif")
            link.symlink_to(path.resolve())
            try:
                self._image = CuImage(str(path if path.suffix in _EXTENSIONS else link))
            except (ValueError, RuntimeError) as error:
                raise ReaderError(f"cuCIM cannot open it ({error})") from None
        sizes = list(self._image.resolutions["level_dimensions"])
        if any((level.width, level.height) not in sizes for level in self.levels):
            raise UnsupportedError
        self._numbers = [sizes.index((level.width, level.height)) for level in self.levels]

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        return [
            self._read(level, position, planes, shrink) if planes else self.absent_tile(level, position, shrink)
            for position, planes in zip(positions, self.stored(level, positions), strict=True)
        ]

    def _read(self, level: int, position: Position, planes: Planes, shrink: int) -> Pixels | None:
        if not self.tiff_levels[level].is_intact(planes):
            return None
        number = self._numbers[level]
        size = [self.levels[level].tile_width, self.levels[level].tile_height]
        # cuCIM truncates level-0 positions, so aim at the middle of a level pixel.
        corner = (np.array(position[::-1]) * size + 0.5) * self._image.resolutions["level_downsamples"][number]
        return shrunk(np.array(self._image.read_region(corner.astype(int).tolist(), size, number)), shrink)

    def close(self) -> None:
        self._image.close()
        super().close()
