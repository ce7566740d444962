"""The structure of a stored JPEG 2000 tile."""

import re

_START = b"\xff\x4f"
_DATA = b"\xff\x93"
_END = b"\xff\xd9"
_CONTAINER = b"jP  "
_SAMPLING = 42  # where the first component's depth and two sampling factors stand, in the SIZ segment
# Coded data holds no marker above 0xff93, and an arithmetic coder makes no long run of zeros.
_STRAY_MARKER = re.compile(rb"\xff[\x94-\xff]")
_ZEROS = bytes(128)


def is_container(tile: bytes) -> bool:
    """Whether the tile is a JP2 file, which names its own colour space, and not a bare codestream."""
    return tile[4:8] == _CONTAINER


def is_subsampled(tile: bytes) -> bool:
    """Whether a codestream's second and third components are coarser than its first, as only those of YCbCr are."""
    return tile.startswith(_START) and tile[_SAMPLING + 1 : _SAMPLING + 3] != tile[_SAMPLING + 4 : _SAMPLING + 6]


def check(tile: bytes) -> None:
    """Raise for a cut or overwritten tile, which OpenJPEG often turns into noise without complaint."""
    if is_container(tile):
        return  # it may hold anything beside the coded data
    start = tile.find(_DATA)
    end = len(tile.rstrip(b"\0")) - len(_END)
    further_parts = tile.count(_DATA) - 1  # the header of each holds a length, which may look like a marker
    garbled = len(_STRAY_MARKER.findall(tile, start, end)) > further_parts or _ZEROS in tile[start:end]
    if garbled or not tile.startswith(_START) or not tile.startswith(_END, end):
        raise ValueError("damaged JPEG 2000 tile")
