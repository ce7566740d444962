"""A slide as a pyramid of JPEG tiles. Zoom 0 is one tile, and each further zoom halves a tile's side."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

from featcache.patches.overview import resized
from featcache.slides.reader import WHITE, Pixels, white
from featcache.viewer.slide_files import SlideImage

TILE_SIZE = 512
JPEG_QUALITY = 88
CORRUPT = 128  # the grey of a tile that cannot be read


@dataclass(frozen=True)
class TilePyramid:
    """The thumbnail serves the zooms that it is fine enough for, and all of them where there is no image."""

    width: int
    height: int
    image: SlideImage | None
    thumbnail: Pixels | None

    @property
    def finest_zoom(self) -> int:
        """The zoom at which a tile has the pixels of level 0."""
        return max(0, math.ceil(math.log2(max(self.width, self.height) / TILE_SIZE)))

    def tile(self, zoom: int, column: int, row: int) -> bytes | None:
        """Return None for a tile that is not in the pyramid."""
        if zoom > self.finest_zoom + 1 or max(column, row) >= 2**zoom:
            return None
        unseen = zoom > self.finest_zoom  # Bokeh fetches one zoom ahead even at the last, and never shows those tiles
        pixels = white(8, 8) if unseen else self._pixels(2 ** (self.finest_zoom - zoom), column, row)
        return simplejpeg.encode_jpeg(pixels, quality=JPEG_QUALITY, colorsubsampling="444")

    def _pixels(self, downsample: int, column: int, row: int) -> Pixels:
        side = TILE_SIZE * downsample
        if column * side < self.width and row * side < self.height:
            if self.thumbnail is not None and (not self.image or self.width <= downsample * self.thumbnail.shape[1]):
                return self._from_thumbnail(self.thumbnail, downsample, column, row)
            if self.image:
                pixels = self.image.square(column * side, row * side, side, TILE_SIZE)
                return np.full((TILE_SIZE, TILE_SIZE, 3), CORRUPT, np.uint8) if pixels is None else pixels
        return white(TILE_SIZE, TILE_SIZE)

    def _from_thumbnail(self, thumbnail: Pixels, downsample: int, column: int, row: int) -> Pixels:
        size = np.array([self.width, self.height]) / downsample
        if thumbnail.shape[1] > size[0]:
            thumbnail = resized(thumbnail, *np.ceil(size).astype(int).tolist())
        factors = size / thumbnail.shape[1::-1]
        shift = (factors - 1) / 2 - TILE_SIZE * np.array([column, row])  # OpenCV measures from the centre of a pixel
        transform = np.column_stack([np.diag(factors), shift])
        return np.asarray(cv2.warpAffine(thumbnail, transform, (TILE_SIZE,) * 2, borderValue=(WHITE,) * 3), np.uint8)
