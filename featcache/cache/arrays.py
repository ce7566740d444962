"""Checksummed zarr arrays, in which a missing or altered chunk is an error and never a fill value."""

import math
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import StorePath, WrapperStore

from featcache.cache.folder import Folder
from featcache_stats.common.files import naming

CHUNK_BYTES = 8 << 20  # large, because clusters have inode quotas
SHARD_BYTES = 64 << 20
PIECE_BYTES = 64 << 10  # the unit of random access inside a shard


class _Complete(WrapperStore[Store]):
    """Every chunk is written, so one that is absent has been lost."""

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer:
        found = await self._store.get(key, prototype, byte_range)
        if not found:
            raise ValueError(f"its file {key} is missing or empty")
        return found


def _even_share(total: int, most: int) -> int:
    """Size the fewest equal parts of at most `most`, since zarr pads the last one."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def write_array(
    folder: Folder,
    values: NDArray[Any],
    dtype: str,
    *,
    compress: bool = False,
    sharded: bool = False,
    attributes: dict[str, Any] | None = None,
) -> None:
    """Write `values` in chunks of whole rows; `sharded` is for a long run of bytes that is read in small pieces.

    Nothing is deleted first, so a second job that writes the same array does no harm.
    """
    rows, *rest = values.shape
    if sharded:
        step = _even_share(math.ceil(rows / PIECE_BYTES), SHARD_BYTES // PIECE_BYTES) * PIECE_BYTES
    else:
        step = _even_share(rows, CHUNK_BYTES // (math.prod(rest) * np.dtype(dtype).itemsize))
    metadata: Any = zarr.create_array(
        {},
        shape=values.shape,
        dtype=dtype,
        chunks=(PIECE_BYTES,) if sharded else (step, *rest),
        shards=(step,) if sharded else None,
        compressors=[ZstdCodec(), Crc32cCodec()] if compress else [Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=attributes,
    ).metadata
    # The array is the root of its store: below a root, zarr would create the slide's group, which is the marker.
    array = zarr.Array(zarr.AsyncArray(metadata, StorePath(folder.zarr_store()), {"write_empty_chunks": True}))
    with naming(folder.location):
        for start in range(0, rows, step):
            array[start : start + step] = np.ascontiguousarray(values[start : start + step], dtype=dtype)
    folder.write("zarr.json", metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes())


def read_array(folder: Folder, shape: list[int], parts: list[slice]) -> list[NDArray[Any]]:
    """Read runs of rows from an array that must have `shape`. Raises ValueError if the array is damaged."""
    try:
        array = zarr.open_array(StorePath(_Complete(folder.zarr_store())), zarr_format=3)
        if list(array.shape) != shape:
            raise ValueError(f"its shape is {array.shape}, not {tuple(shape)}")
        return [np.asarray(array[part]) for part in parts]
    except (TypeError, KeyError, IndexError, FileNotFoundError) as error:  # zarr's answers to altered metadata
        raise ValueError(f"its metadata is unreadable ({error})") from error
