"""Decoding one stored tile of a TIFF page strictly: a damaged tile raises, where libraries would guess."""

from collections.abc import Callable
from functools import partial

import imagecodecs
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, TiffPage

from featcache.slides import jpeg2000_streams, jpeg_streams
from featcache.slides.reader import Pixels, on_white, shrunk
from featcache.ycbcr import to_rgb

JPEG_2000 = (
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG2000,
)
DAMAGE = (ValueError, RuntimeError)  # what simplejpeg, tifffile and imagecodecs raise for a bad tile

TileDecoder = Callable[[bytes, int], Pixels]  # from a tile's bytes and a shrink factor


def is_colour_jpeg(page: TiffPage) -> bool:
    return page.compression == COMPRESSION.JPEG and page.chunks[2:] == (3,)


def tile_decoder(page: TiffPage, *, ycbcr: bool) -> TileDecoder:
    """Return the decoder of a page's tiles, which converts them if they are `ycbcr`."""
    if is_colour_jpeg(page):
        return partial(_decode_jpeg, page, jpeg_streams.prefix(page.jpegtables, ycbcr=ycbcr))
    return partial(_decode_any, page, ycbcr)


def _decode_jpeg(page: TiffPage, prefix: bytes, data: bytes, shrink: int) -> Pixels:
    jpeg = prefix + jpeg_streams.without_application_markers(data)
    size = simplejpeg.decode_jpeg_header(jpeg)[:2]
    if size != (page.tilelength, page.tilewidth):
        _check_size(page, size)
        return shrunk(_padded(page, simplejpeg.decode_jpeg(jpeg)), shrink)
    # Scaling inside the inverse DCT skips most of its work.
    return simplejpeg.decode_jpeg(jpeg, min_height=page.tilelength // shrink, min_width=page.tilewidth // shrink)


def _decode_any(page: TiffPage, ycbcr: bool, data: bytes, shrink: int) -> Pixels:
    if page.compression in JPEG_2000:
        jpeg2000_streams.check(data)
        tile = np.atleast_3d(imagecodecs.jpeg2k_decode(data))
    else:
        tile = np.asarray(page.decode(data, 0, jpegtables=page.jpegtables)[0])[0]
    _check_size(page, tile.shape[:2])
    if ycbcr:
        tile = to_rgb(tile)
    return shrunk(_padded(page, on_white(tile) if tile.shape[2] == 4 else tile), shrink)


def _check_size(page: TiffPage, size: tuple[int, ...]) -> None:
    """Some writers store only as much of a tile at the slide's edge as lies inside."""
    height, width = size
    heights = page.tilelength, page.imagelength % page.tilelength
    widths = page.tilewidth, page.imagewidth % page.tilewidth
    if height not in heights or width not in widths:
        raise ValueError("a tile of the wrong size")


def _padded(page: TiffPage, tile: Pixels) -> Pixels:
    below = page.tilelength - tile.shape[0]
    beside = page.tilewidth - tile.shape[1]
    return np.pad(tile, ((0, below), (0, beside), (0, 0)), "edge") if below or beside else tile
