"""Which TIFF layouts featcache is known to read, and whether their pixels are stored as RGB or as YCbCr.

Tags alone do not say. Aperio's compression 33003 means YCbCr, but Bio-Formats uses it for RGB; libvips writes YCbCr
under the code that Bio-Formats uses for lossy RGB; and JPEG tiles can carry markers that contradict the TIFF's tag.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from featcache.slides import jpeg2000_streams, jpeg_streams
from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.reader import Pixels
from featcache.slides.tile_codecs import DAMAGE, JPEG_2000, is_colour_jpeg, tile_decoder
from featcache.ycbcr import could_be_ycbcr, looks_like_ycbcr

_CODECS = (
    *JPEG_2000,
    COMPRESSION.JPEG,
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.ZSTD,
    COMPRESSION.LZMA,
    COMPRESSION.PNG,
    COMPRESSION.WEBP,
    COMPRESSION.JPEGXL,
    COMPRESSION.JPEGXR,
)
_EITHER_COLOUR_SPACE = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG_2000_LOSSY)


@dataclass(frozen=True)
class Colours:
    """How one level's colours are stored."""

    ycbcr: bool  # featcache has to convert them; not so where the codec does
    as_tagged: bool = True  # a decoder that believes the tags, as OpenSlide does, gets them right


def check_layout(page: TiffPage) -> None:
    """Raise UnsupportedError for a layout that is better left to another reader, or ReaderError if none reads it."""
    if page.photometric == PHOTOMETRIC.YCBCR and page.planarconfig == PLANARCONFIG.SEPARATE:
        raise ReaderError(
            "its colours are planar YCbCr, which neither featcache nor OpenSlide reads; save it as interleaved RGB"
        )
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
    if page.compression not in _CODECS:
        raise UnsupportedError
    if not is_ycbcr and page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK):
        raise UnsupportedError
    # Only the JPEG codecs undo subsampling.
    if is_ycbcr and page.subsampling not in (None, (1, 1)) and page.compression not in (COMPRESSION.JPEG, *JPEG_2000):
        raise UnsupportedError


def tile_colours(page: TiffPage, tiles: Sequence[bytes]) -> Colours:
    """Find how a page's colours are stored, from its tags and a few of its tiles."""
    tagged_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    if page.photometric == PHOTOMETRIC.MINISBLACK:  # three grey channels, of which OpenSlide would show the first
        return Colours(ycbcr=False, as_tagged=False)
    if page.chunks[2:] != (3,):
        return Colours(ycbcr=False)

    def stored_values() -> Pixels:
        return _stored_values(page, tiles)

    if is_colour_jpeg(page):
        ycbcr = _is_ycbcr_jpeg(page, tiles, stored_values)
        return Colours(ycbcr, as_tagged=ycbcr == tagged_ycbcr)
    expected = _expects_ycbcr(page)
    if page.compression in JPEG_2000 and any(map(_converts_itself, tiles)):
        return Colours(ycbcr=False, as_tagged=expected)
    ycbcr = holds_ycbcr(page, stored_values)
    return Colours(ycbcr, as_tagged=ycbcr == (tagged_ycbcr or page.compression == COMPRESSION.APERIO_JP2000_YCBC))


def holds_ycbcr(page: TiffPage, stored_values: Callable[[], Pixels]) -> bool:
    """Whether a page that is not JPEG decodes to YCbCr. Where its tags leave a doubt, some of its values decide."""
    if _expects_ycbcr(page):
        return could_be_ycbcr(stored_values())
    return page.compression in _EITHER_COLOUR_SPACE and looks_like_ycbcr(stored_values())


def _expects_ycbcr(page: TiffPage) -> bool:
    is_aperio = page.parent.is_svs and page.compression == COMPRESSION.APERIO_JP2000_YCBC
    return is_aperio or page.photometric == PHOTOMETRIC.YCBCR


def _converts_itself(tile: bytes) -> bool:
    """imagecodecs returns RGB for these JPEG 2000 tiles. Converting them again would turn glass magenta."""
    return jpeg2000_streams.is_subsampled(tile) or jpeg2000_streams.is_container(tile)


def _is_ycbcr_jpeg(page: TiffPage, tiles: Sequence[bytes], stored_values: Callable[[], Pixels]) -> bool:
    tagged_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    for tile in tiles:
        with suppress(ValueError):
            header = jpeg_streams.Header.of(tile, page.jpegtables)
            if header.is_subsampled:
                return True  # no one subsamples green and blue
            if header.says_ycbcr is None or header.says_ycbcr == tagged_ycbcr:
                return tagged_ycbcr
            return could_be_ycbcr(stored_values()) if header.says_ycbcr else looks_like_ycbcr(stored_values())
    return tagged_ycbcr


def _stored_values(page: TiffPage, tiles: Sequence[bytes]) -> Pixels:
    """The tiles that can be decoded, one below the other, with no conversion of their colours."""
    decode = tile_decoder(page, ycbcr=False)
    decoded = []
    for tile in tiles:
        with suppress(*DAMAGE):
            decoded.append(decode(tile, 1)[: page.imagelength : 2, : page.imagewidth : 2])
    values = np.concatenate(decoded) if decoded else np.zeros((1, 1, 3), np.uint8)
    # Writers fill what was not scanned with zeros, which are no colour in YCbCr.
    return np.where(values.any(axis=2, keepdims=True), values, np.uint8(128))
