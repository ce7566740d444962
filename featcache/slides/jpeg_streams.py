"""The structure of a stored JPEG tile: its header, and a check for damage that decodes nothing."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

START = b"\xff\xd8"
END = b"\xff\xd9"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # the next byte says RGB (0) or YCbCr (1)
_APPLICATION = range(0xE0, 0xF0)
_BASELINE_FRAME = 0xC0
_RESTART_INTERVAL = 0xDD
_SCAN = 0xDA
_FRAMES = (_BASELINE_FRAME, 0xC1, 0xC2, 0xC3)
_FIRST_RESTART = 0xD0
# Coded tissue has a byte of 255 every few hundred bytes. A disk block of text or of one value has none.
_LONGEST_GAP = 4000


def segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start and end of each segment of the header, up to that of the first scan."""
    if not jpeg.startswith(START):
        raise ValueError("not a JPEG")
    start = len(START)
    while start + 4 <= len(jpeg) and jpeg[start] == 0xFF:
        marker = jpeg[start + 1]
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        yield marker, start, end
        if marker == _SCAN:
            return
        start = end


def without_application_markers(jpeg: bytes) -> bytes:
    """Drop the start marker and any application markers after it."""
    start = len(START)
    for marker, _, end in segments(jpeg):
        if marker not in _APPLICATION:
            break
        start = end
    return jpeg[start:]


def prefix(tables: bytes | None, *, ycbcr: bool) -> bytes:
    """What a TIFF's tile lacks to be a JPEG file: the shared tables, and a marker that names its colour space."""
    shared = without_application_markers(tables).removesuffix(END) if tables else b""
    return START + _ADOBE + bytes([ycbcr]) + shared


@dataclass(frozen=True)
class Header:
    """A tile's bytes up to its coded data."""

    content: bytes
    size: tuple[int, int]  # height and width
    is_baseline: bool
    is_subsampled: bool
    has_restarts: bool
    says_ycbcr: bool | None  # by a JFIF or Adobe marker, or by the components' names

    @classmethod
    def of(cls, tile: bytes, tables: bytes | None) -> Self:
        """Read a tile's header. Raises ValueError if it has none that is whole."""
        own = list(segments(tile))
        found = {marker: tables[start + 4 : end] for marker, start, end in segments(tables)} if tables else {}
        found |= {marker: tile[start + 4 : end] for marker, start, end in own}
        frame = next((found[marker] for marker in _FRAMES if marker in found), b"")
        if not frame or _SCAN not in found:
            raise ValueError("a JPEG tile without a frame or a scan")
        names = frame[6::3]
        sampling = frame[7::3]
        return cls(
            content=tile[: own[-1][2]],
            size=(int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])),
            is_baseline=_BASELINE_FRAME in found and found[_SCAN][:1] == bytes([len(names)]),
            is_subsampled=len(set(sampling)) > 1,
            has_restarts=_RESTART_INTERVAL in found,
            says_ycbcr=_says_ycbcr(found, names),
        )


def _says_ycbcr(found: dict[int, bytes], component_names: bytes) -> bool | None:
    if found.get(0xE0, b"").startswith(b"JFIF"):
        return True
    if found.get(0xEE, b"").startswith(b"Adobe"):
        return found[0xEE][11:12] == b"\1"
    return False if component_names == b"RGB" else None


def is_well_formed(tile: bytes, header: Header) -> bool:
    """Check a baseline tile for a decoder that notices no damage, against the header of a tile that is sound.

    A tile that fails may be sound too, so libjpeg has the last word on it.
    """
    if not (tile.startswith(header.content) and tile.endswith(END)) or len(tile) <= len(header.content) + len(END):
        return False
    coded = np.frombuffer(tile, np.uint8, offset=len(header.content))
    escapes = (coded[:-1] == 0xFF).nonzero()[0]  # the last is that of the end marker
    followers = coded[escapes[:-1] + 1]
    markers = followers[followers.nonzero()]
    if len(markers) and not (header.has_restarts and _are_restarts_in_order(markers)):
        return False
    if escapes[0] > _LONGEST_GAP or (escapes[1:] - escapes[:-1]).max(initial=0) > _LONGEST_GAP:
        return False
    words = coded[: len(coded) // 8 * 8].view(np.uint64)
    return bool(words.all())  # no run of zeros


def _are_restarts_in_order(markers: NDArray[np.uint8]) -> bool:
    return bool((markers == _FIRST_RESTART + np.arange(len(markers)) % 8).all())


def stacked(tiles: Sequence[bytes], header: Header) -> bytes:
    """Join well-formed tiles, one below the other, into a JPEG that lacks only its `prefix`. Nothing is decoded.

    A restart marker makes a decoder begin afresh, as it does at the start of each tile.
    """
    head = bytearray(header.content)
    restarts = b""
    if len(tiles) > 1:
        frame = next(start for marker, start, _ in segments(header.content) if marker == _BASELINE_FRAME)
        height, width = header.size
        sampling = head[frame + 11]  # of the first component, across and down
        units = (height // (8 * (sampling & 15))) * (width // (8 * (sampling >> 4)))  # minimum coded units in a tile
        struct.pack_into(">H", head, frame + 5, height * len(tiles))
        restarts = struct.pack(">BBHH", 0xFF, _RESTART_INTERVAL, 4, units)
    parts: list[bytes | memoryview] = [restarts, without_application_markers(bytes(head))]
    for number, tile in enumerate(tiles):
        parts += [memoryview(tile)[len(head) : -len(END)], bytes([0xFF, _FIRST_RESTART + number % 8])]
    return b"".join([*parts[:-1], END])
