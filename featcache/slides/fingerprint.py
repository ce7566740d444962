"""Knowing a slide by its contents, whatever its name, place or date, without reading all of it."""

import hashlib
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from featcache.slides.formats import TIFF_STARTS

_END_BYTES = 32 * 1024  # read at each end of a file
_SAMPLES = 32
_SAMPLE_BYTES = 4096
_WHOLE_BELOW = 512 * 1024
_MAX_PAGES = 64
_MAX_TAGS = 1024
_MAX_VALUE_BYTES = 16 * 2**20
_HASHED_TAGS = (270, 279, 282, 283, 325)  # the description, the resolution, and the length of every strip or tile
_TYPE_BYTES = {3: 2, 4: 4, 5: 8, 16: 8}


def fingerprint(files: Sequence[Path]) -> str:
    """Return the size of a slide's files and a hash of sampled blocks, with a TIFF's headers and tile index."""
    total = 0
    parts = []
    for path in files:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256()
            for block in _blocks(file, size):
                digest.update(block)
        total += size
        parts.append(digest.digest())
    return f"{total}-{hashlib.sha256(b''.join(sorted(parts))).hexdigest()[:32]}"


def whole_hash(files: Sequence[Path]) -> str:
    """Hash every byte of a slide's files, for the few slides where a change to any one tile must be noticed."""
    parts = []
    for path in files:
        with path.open("rb") as file:
            parts.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:32]


def stored_bytes(fingerprint: str) -> int:
    return int(fingerprint.partition("-")[0])


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def _blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    if size <= _WHOLE_BELOW:
        yield file.read()
        return
    head = file.read(_END_BYTES)
    yield head
    for sample in range(1, _SAMPLES + 1):
        yield _read(file, size * sample // (_SAMPLES + 1), _SAMPLE_BYTES)
    yield _read(file, size - _END_BYTES, _END_BYTES)
    if head[:4] in TIFF_STARTS:
        yield from _tiff_index(file, size, head)


def _tiff_index(file: BinaryIO, size: int, head: bytes) -> Iterator[bytes]:
    """Walk the pages by hand: tifffile would spend longer on a slide than a whole rerun may."""
    order = "<" if head.startswith(b"II") else ">"
    layouts = ("Q", "HHQQ", "Q") if b"+" in head[:4] else ("H", "HHII", "I")  # BigTIFF's, or else TIFF's
    count, entry, pointer = (struct.Struct(order + layout) for layout in layouts)
    (offset,) = pointer.unpack_from(head, pointer.size)
    for _ in range(_MAX_PAGES):
        if not 0 < offset < size - count.size:
            return
        length = min(count.unpack(_read(file, offset, count.size))[0], _MAX_TAGS) * entry.size
        page = file.read(length + pointer.size)
        if len(page) < length + pointer.size:
            return
        yield page
        for tag, kind, values, where in entry.iter_unpack(page[:length]):
            if tag in _HASHED_TAGS and where < size and (stored := values * _TYPE_BYTES.get(kind, 1)) > pointer.size:
                yield _read(file, where, min(stored, _MAX_VALUE_BYTES))
        (offset,) = pointer.unpack_from(page, length)
