"""Decoding one stored tile of a TIFF page strictly: a damaged tile raises, where libraries would guess."""

import re
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from featcache.slides.reader import Pixels, on_white, shrunk

JPEG_2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.JPEG2000)
DAMAGE = (ValueError, RuntimeError)  # what simplejpeg, tifffile and imagecodecs raise for a bad tile

_START = b"\xff\xd8"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # the next byte says RGB (0) or YCbCr (1)
_J2K_START, _J2K_DATA, _J2K_END = b"\xff\x4f", b"\xff\x93", b"\xff\xd9"
_JP2_BOX = b"jP  "
# Coded JPEG 2000 data holds no marker above 0xff93, and an arithmetic coder makes no long run of zeros.
_J2K_STRAY_MARKER = re.compile(rb"\xff[\x94-\xff]")
_J2K_ZEROS = bytes(128)

Decoder = Callable[[bytes, int], Pixels]  # from a tile's bytes and a shrink factor


def is_colour_jpeg(page: TiffPage) -> bool:
    colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    return page.compression == COMPRESSION.JPEG and colour and page.chunks[2:] == (3,)


def tile_decoder(page: TiffPage) -> Decoder:
    if not is_colour_jpeg(page):
        return partial(_decode_any, page)
    # Only the TIFF's tag knows the colour space. Without a marker that repeats it, RGB tiles decode to wrong colours.
    marker = _ADOBE + bytes([page.photometric == PHOTOMETRIC.YCBCR])
    tables = _segments(page.jpegtables)[:-2] if page.jpegtables else b""
    return partial(_decode_jpeg, _START + marker + tables, page.tilelength, page.tilewidth)


def check_jpeg_2000(data: bytes) -> None:
    """Raise for a cut or overwritten tile, which OpenJPEG often turns into noise without complaint."""
    if data[4:8] == _JP2_BOX:
        return  # a container, which may hold anything beside the coded data
    start, end = data.find(_J2K_DATA), len(data.rstrip(b"\0")) - len(_J2K_END)
    further_parts = data.count(_J2K_DATA) - 1  # the header of each holds a length, which may look like a marker
    garbled = len(_J2K_STRAY_MARKER.findall(data, start, end)) > further_parts or _J2K_ZEROS in data[start:end]
    if garbled or not data.startswith(_J2K_START) or not data.startswith(_J2K_END, end):
        raise ValueError("damaged JPEG 2000 tile")


def _segments(jpeg: bytes) -> bytes:
    """Drop the start marker and any application markers after it."""
    if not jpeg.startswith(_START):
        raise ValueError("not a JPEG")
    start = len(_START)
    while b"\xff\xe0" <= jpeg[start : start + 2] <= b"\xff\xef":
        start += 2 + int.from_bytes(jpeg[start + 2 : start + 4])
    return jpeg[start:]


def _decode_jpeg(header: bytes, height: int, width: int, data: bytes, shrink: int) -> Pixels:
    # Scaling inside the inverse DCT skips most of its work, and the buffer bounds what a false header can claim.
    height, width = height // shrink, width // shrink
    buffer = np.empty(height * width * 3, np.uint8)
    tile = simplejpeg.decode_jpeg(header + _segments(data), min_height=height, min_width=width, buffer=buffer)
    if tile.shape != (height, width, 3):
        raise ValueError("a tile of the wrong size")
    return tile


def _decode_any(page: TiffPage, data: bytes, shrink: int) -> Pixels:
    if page.compression in JPEG_2000:
        check_jpeg_2000(data)
    tile = np.asarray(page.decode(data, 0, jpegtables=page.jpegtables)[0])[0]
    if tile.shape[:2] != (page.tilelength, page.tilewidth):
        raise ValueError("a tile of the wrong size")
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        tile = cv2.cvtColor(tile[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    return shrunk(on_white(tile) if tile.shape[2] == 4 else tile, shrink)
