"""The cuCIM reader, which decodes Aperio and generic TIFF tiles on the CPU or on a GPU.

cuCIM turns a corrupt tile into wrong pixels and fills a missing one with black, so the file's structure comes from
the raw-tile reader and each tile is checked before cuCIM sees it.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cucim.clara import CuImage
from tifffile import COMPRESSION

from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.reader import Position, shrunk, white
from featcache.slides.tiff import TiffReader

_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)
# From level-0 corners, a tile's size and cuCIM's number for the level, to tiles.
_Decode = Callable[[list[list[int]], list[int], int], list[Any]]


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
        def decode(corners: list[list[int]], size: list[int], number: int) -> list[Any]:
            return [shrunk(np.array(self._image.read_region(corner, size, number)), shrink) for corner in corners]

        return self._checked(level, positions, shrink, decode)

    def read_tensors(self, level: int, positions: Sequence[Position], shrink: int, device: str) -> list[Any]:
        """Do as `read_tiles` does, but decode in one batch on `device` and leave the tiles there as torch tensors."""
        import torch

        def decode(corners: list[list[int]], size: list[int], number: int) -> list[Any]:
            # Only a batch goes through nvJPEG, and its memory lives only as long as its iterator.
            padded = corners * 2 if len(corners) == 1 else corners
            batches = self._image.read_region(
                padded, size, number, num_workers=1, batch_size=len(padded), device=device
            )
            batch = next(batches)
            tiles = torch.as_tensor(np.asarray(batch) if device == "cpu" else batch, device=device)
            averaged = torch.nn.functional.avg_pool2d(tiles.permute(0, 3, 1, 2).float(), shrink)
            result = averaged.round_().byte().permute(0, 2, 3, 1)
            if result.is_cuda:
                torch.cuda.synchronize(result.device)
            return list(result[: len(corners)])

        if not self.is_jpeg:
            raise UnsupportedError
        tiles = self._checked(level, positions, shrink, decode)
        return [None if tile is None else torch.as_tensor(tile, device=device) for tile in tiles]

    def _checked(self, level: int, positions: Sequence[Position], shrink: int, decode: _Decode) -> list[Any]:
        shape, number = self.levels[level], self._numbers[level]
        size = [shape.tile_width, shape.tile_height]
        tiles: dict[Position, Any] = {}
        sound = []
        for position, planes in zip(positions, self.stored(level, positions), strict=True):
            if not all(planes):
                tiles[position] = white(shape.tile_height // shrink, shape.tile_width // shrink)
            elif self.is_intact(level, planes):
                sound.append(position)
        if sound:
            # cuCIM truncates level-0 positions, so aim at the middle of a level pixel.
            corners = (np.array(sound)[:, ::-1] * size + 0.5) * self._image.resolutions["level_downsamples"][number]
            tiles.update(zip(sound, decode(corners.astype(int).tolist(), size, number), strict=True))
        return [tiles.get(position) for position in positions]

    def close(self) -> None:
        self._image.close()
        super().close()
