"""The cuCIM reader, which decodes Aperio and generic TIFF tiles on the CPU or on a GPU.

cuCIM turns a corrupt tile into wrong pixels and fills a missing one with black, so the file's structure comes from
the raw-tile reader and each tile is checked before cuCIM sees it.
"""

import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from cucim.clara import CuImage
from tifffile import COMPRESSION

from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.reader import Pixels, Position, shrunk, white
from featcache.slides.tiff import TiffReader

_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)
_EXTENSIONS = (".svs", ".tif", ".tiff")  # cuCIM goes by these, and only in small letters
# The mean difference from a CPU decode, of 255. Decoders upsample colour differently; a wrong colour space is far off.
_MAX_DIFFERENCE = 2.0


class CucimReader(TiffReader):
    def _describe(self, path: Path) -> None:
        super()._describe(path)
        # Some other codecs crash cuCIM as it opens the file.
        if self._tiff.is_ome or any(page.compression not in _CODECS or page.ndim != 3 for page, *_ in self._pages):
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
        shape, number = self.levels[level], self._numbers[level]
        size = [shape.tile_width, shape.tile_height]
        tiles: dict[Position, Pixels] = {}
        sound = []
        for position, planes in zip(positions, self.stored(level, positions), strict=True):
            if not all(planes):
                tiles[position] = white(shape.tile_height // shrink, shape.tile_width // shrink)
            elif self.is_intact(level, planes):
                sound.append(position)
        if sound:
            # cuCIM truncates level-0 positions, so aim at the middle of a level pixel.
            corners = (np.array(sound)[:, ::-1] * size + 0.5) * self._image.resolutions["level_downsamples"][number]
            decoded = self._regions(corners.astype(int).tolist(), size, number)
            tiles.update((position, shrunk(tile, shrink)) for position, tile in zip(sound, decoded, strict=True))
        return [tiles.get(position) for position in positions]

    def _regions(self, corners: list[list[int]], size: list[int], number: int) -> Iterable[Pixels]:
        """Decode regions of one size at level-0 corners, from the level that has this number in cuCIM."""
        return (np.array(self._image.read_region(corner, size, number)) for corner in corners)

    def close(self) -> None:
        self._image.close()
        super().close()


class DeviceReader(CucimReader):
    """Decodes JPEG tiles in batches, with nvJPEG where the device is a GPU. Trust it only if it `decodes_alike`."""

    pixels_at_once = 60_000_000  # since cuCIM builds a decoder for each call

    def __init__(self, path: Path, device: str) -> None:
        super().__init__(path)
        self._device = device
        # On a GPU cuCIM opens the file again for each batch, by then without the link that gave it another extension.
        if not self.is_jpeg or path.suffix not in _EXTENSIONS:
            self.close()
            raise UnsupportedError

    def _regions(self, corners: list[list[int]], size: list[int], number: int) -> Iterable[Pixels]:
        # Only a batch goes through nvJPEG, and its memory lives only as long as its iterator.
        padded = corners * 2 if len(corners) == 1 else corners
        read = partial(self._image.read_region, padded, size, number, num_workers=1, batch_size=len(padded))
        if self._device == "cpu":
            return np.array(next(_alive := read()))[: len(corners)]
        import cupy

        with cupy.cuda.Device(int(self._device.partition(":")[2])) as device:
            batch = cupy.asarray(next(_alive := read(device=self._device)))
            device.synchronize()
            return batch[: len(corners)].get()

    def decodes_alike(self, level: int, positions: Sequence[Position]) -> bool:
        """Compare these tiles with the CPU's decode. nvJPEG takes Aperio's RGB tiles for YCbCr, and raises nothing."""
        shape = self.levels[level]
        # A tile that the scanner skipped is white without being decoded, and so proves nothing.
        positions = [each for each, planes in zip(positions, self.stored(level, positions), strict=True) if all(planes)]
        differences = []
        pairs = TiffReader.read_tiles(self, level, positions, 1), self.read_tiles(level, positions, 1)
        for (row, column), ours, theirs in zip(positions, *pairs, strict=True):
            inside = np.s_[: shape.height - row * shape.tile_height, : shape.width - column * shape.tile_width]
            if ours is not None:
                differences.append(cv2.absdiff(ours[inside], theirs[inside]).mean())
        return bool(differences) and bool(max(differences) <= _MAX_DIFFERENCE)
