"""The reader for PNG, JPEG and untiled TIFF images, which have no tiles and are decoded whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError
from tifffile import COMPRESSION, PLANARCONFIG, TiffFile, TiffPage

from featcache.slides.errors import UnsupportedError
from featcache.slides.reader import Level, Pixels, Position, Reader, on_white, shrunk
from featcache.slides.tiff_colours import check_layout, holds_ycbcr
from featcache.slides.tiff_layout import NOT_COLOUR, find_pyramid
from featcache.slides.tile_codecs import DAMAGE
from featcache.ycbcr import to_rgb
from featcache_stats.common.errors import SlideError

MAX_PIXELS = 150_000_000
_BLOCK = 512
_TOO_LARGE = f"an untiled image may have at most {MAX_PIXELS:,} pixels; save it as a tiled TIFF"


class ImageReader(Reader):
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            is_tiff = file.read(2) in (b"II", b"MM")
        try:
            self._pixels = on_white(self._read_tiff(path) if is_tiff else self._read_picture(path))
        except UnidentifiedImageError:
            raise UnsupportedError from None
        except Image.DecompressionBombError:
            raise SlideError(_TOO_LARGE) from None
        except NotImplementedError as error:
            raise SlideError(f"its kind of TIFF cannot be read ({error}); save it as an RGB tiled TIFF") from None
        except (OSError, *DAMAGE) as error:
            raise SlideError(f"the image is damaged or cut short ({error})") from None
        height, width = self._pixels.shape[:2]
        self.levels = [Level(width, height, 1, _BLOCK, _BLOCK)]

    def _read_tiff(self, path: Path) -> Pixels:
        with TiffFile(path) as tiff:
            (pages, *_), self.spacing = find_pyramid(tiff)
            if pages[0].is_tiled or tiff.is_ndpi:
                raise UnsupportedError
            _check_area(pages[0].imagewidth, pages[0].imagelength)
            self.icc_profile = pages[0].iccprofile
            check_layout(pages[0])
            if len(pages) > 1:
                return np.dstack([page.asarray() for page in pages])
            return _as_rgb(pages[0])

    def _read_picture(self, path: Path) -> Pixels:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            _check_area(*image.size)
            if Image.getmodebase(image.mode) == "L":
                raise SlideError(NOT_COLOUR)
            if all(dpi := image.info.get("dpi", (0, 0))):
                self.spacing = 25_400 / dpi[0], 25_400 / dpi[1]
            self.icc_profile = image.info.get("icc_profile")
            if image.format == "PNG":
                return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        return simplejpeg.decode_jpeg(path.read_bytes())  # unlike Pillow, it refuses damaged data

    def read_tiles(self, level: int, positions: Sequence[Position], shrink: int) -> list[Any]:
        corners = ((row * _BLOCK, column * _BLOCK) for row, column in positions)
        return [shrunk(self._pixels[top : top + _BLOCK, left : left + _BLOCK], shrink) for top, left in corners]


def _as_rgb(page: TiffPage) -> Pixels:
    pixels = page.asarray()
    if page.planarconfig == PLANARCONFIG.SEPARATE:
        return np.dstack(list(pixels))
    step = -(-max(pixels.shape) // _BLOCK)
    is_converted = page.compression == COMPRESSION.JPEG or page.samplesperpixel != 3
    return to_rgb(pixels) if not is_converted and holds_ycbcr(page, lambda: pixels[::step, ::step]) else pixels


def _check_area(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SlideError(f"it claims {width:,} × {height:,} pixels, but {_TOO_LARGE}")
