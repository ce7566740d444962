"""Patch pixels in the cache: JPEG files end to end in one array, with an index beside it."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from featcache_stats.common.files import naming

JPEG_QUALITY = 95


def encode_image(image: NDArray[np.uint8], quality: int = JPEG_QUALITY) -> bytes:
    """Compress an RGB image, with colour at full resolution."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality=quality, colorsubsampling="444")


def decode_image(encoded: Any) -> NDArray[np.uint8]:
    return simplejpeg.decode_jpeg(encoded)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which fails again on a full disk
        file.close()


class PixelSpool:
    """A slide's compressed patches, held in a temporary file until its commit. Threads may add in any order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._lock = threading.Lock()
        self._index: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return len(self._index)

    def add(self, row: int, encoded: bytes) -> None:
        """Keep the output of `encode_image` for the patch at `row` of the features."""
        with self._lock, naming(tempfile.gettempdir()):
            start = self._file.tell()
            self._index.append((row, start, start + self._file.write(encoded)))

    def arrays(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Return the index (row, start, stop) and the bytes, both in row order whatever the order of adding."""
        index = np.array(sorted(self._index), dtype=np.int64)
        with naming(tempfile.gettempdir()), tempfile.TemporaryFile() as ordered:
            for _, start, stop in index:
                self._file.seek(start)
                ordered.write(self._file.read(stop - start))
            self._file.seek(0, 2)
            ordered.flush()
            content = np.memmap(ordered, dtype=np.uint8, mode="r")
        lengths = index[:, 2] - index[:, 1]
        stops = lengths.cumsum()
        return np.column_stack([index[:, 0], stops - lengths, stops]), content


@dataclass(frozen=True)
class KeptPixels:
    """The patches whose pixels a slide keeps. Positions count these patches, from 0 to `len() - 1`."""

    index: NDArray[np.int64]
    read_bytes: Callable[[list[slice]], list[NDArray[np.uint8]]]

    def __len__(self) -> int:
        return len(self.index)

    @property
    def rows(self) -> NDArray[np.int64]:
        """For each position, the patch's row in the features, ascending."""
        return self.index[:, 0]

    def encoded(self, positions: Iterable[int] | None = None) -> list[NDArray[np.uint8]]:
        """Read the JPEG files at `positions`, or all of them, for `decode_image`."""
        spans = self.index[:, 1:] if positions is None else self.index[list(positions), 1:]
        if not len(spans):
            return []
        first = int(spans.min())
        last = int(spans.max())
        if last - first > 8 * (spans[:, 1] - spans[:, 0]).sum():  # far apart, so one read would be mostly waste
            return self.read_bytes([slice(int(start), int(stop)) for start, stop in spans])
        (content,) = self.read_bytes([slice(first, last)])
        return [content[start - first : stop - first].copy() for start, stop in spans]

    def read(self, positions: Iterable[int] | None = None) -> NDArray[np.uint8]:
        """Decode the patches at `positions`, or all of them, as (k, side, side, 3)."""
        return np.stack([decode_image(encoded) for encoded in self.encoded(positions)])
