"""Holding a fast reader to a decoder that shares none of its code, and each level to the next, on a few tiles."""

import io
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import cv2
import imagecodecs
import numpy as np
from PIL import Image

from featcache.slides.errors import ReaderError
from featcache.slides.openslide import OpenSlideReader
from featcache.slides.reader import Pixels, Position, shrunk
from featcache.slides.tiff import TiffReader
from featcache.slides.tiff_level import TiffLevel, have_same_mean, same_place
from featcache.slides.tile_codecs import DAMAGE, JPEG_2000, is_colour_jpeg
from featcache.ycbcr import to_rgb

# Decoders upsample colour in their own ways, and OpenSlide may be off by part of a pixel, so blocks are compared.
_BLOCK = 8
_MOST_DIFFERENCE = 3.0  # the mean, of 255; the wrong colour space is off by 30 or more

Witness = Callable[[Position], Pixels | None]  # decodes a tile, if it can


def check_colours(reader: TiffReader) -> None:
    """Raise ReaderError if another decoder gives other pixels, or if two levels are in different colour spaces."""
    with ExitStack() as stack:
        openslide = None
        with suppress(ReaderError):
            openslide = stack.enter_context(closing(OpenSlideReader(reader.path, checked=False)))
        for index, level in enumerate(reader.tiff_levels):
            name, witness = _witness(level, openslide)
            for position in level.samples(among=reader.present[index])[:2]:
                theirs = witness(position)
                ours = None if theirs is None else reader.read_tiles(index, [position], 1)[0]
                if ours is not None and theirs is not None:
                    _compare(level, position, ours, theirs, name)
    for finer, coarser in pairwise(reader.tiff_levels):
        _check_one_colour_space(finer, coarser)


def _check_one_colour_space(finer: TiffLevel, coarser: TiffLevel) -> None:
    """Each level's colour space is judged by itself, and the glass is looked at in one only, so this links the rest."""
    pictures = same_place(finer, coarser)
    if pictures is None or have_same_mean(*pictures):
        return
    fine, coarse = pictures
    if have_same_mean(to_rgb(fine), coarse) or have_same_mean(fine, to_rgb(coarse)):
        raise ReaderError(
            "two of its levels differ in colour as RGB and YCbCr do, so neither is trusted; "
            "save it again as an RGB tiled TIFF"
        )


def _witness(level: TiffLevel, openslide: OpenSlideReader | None) -> tuple[str, Witness]:
    """OpenSlide has its own reading of the tags, so it comes first wherever they are to be believed."""
    is_upright = level.page.tags.valueof("Orientation", 1) == 1  # or else OpenSlide turns each tile
    if openslide and level.colours.as_tagged and is_upright:
        for index, theirs in enumerate(openslide.levels):
            if replace(theirs, downsample=level.shape.downsample) == level.shape:
                return "OpenSlide", partial(_by_openslide, openslide, index, level)
    return "another decoder", partial(_by_another_codec, level)


def _by_openslide(openslide: OpenSlideReader, index: int, level: TiffLevel, position: Position) -> Pixels | None:
    with suppress(ReaderError):
        return openslide.read_tiles(index, [position], 1)[0]
    return _by_another_codec(level, position)


def _by_another_codec(level: TiffLevel, position: Position) -> Pixels | None:
    """Return None for the codecs that tifffile decodes, where featcache has no fast path of its own."""
    page = level.page
    data = level.stored(position)[0]
    with suppress(OSError, *DAMAGE):
        if is_colour_jpeg(page):
            stored_as = "YCbCr" if level.colours.ycbcr else "RGB"
            return imagecodecs.jpeg8_decode(data, tables=page.jpegtables, colorspace=stored_as, outcolorspace="RGB")
        if page.compression in JPEG_2000 and page.chunks[2:] == (3,):
            with Image.open(io.BytesIO(data), formats=["JPEG2000"]) as image:
                mode = "YCbCr" if level.colours.ycbcr else image.mode
                return np.asarray(Image.frombytes(mode, image.size, image.tobytes()).convert("RGB"))
    return None


def _compare(level: TiffLevel, position: Position, ours: Pixels, theirs: Pixels, name: str) -> None:
    row, column = position
    shape = level.shape
    inside = np.s_[: shape.height - row * shape.tile_height, : shape.width - column * shape.tile_width]
    if min(ours[inside].shape[:2]) < _BLOCK:
        return
    difference = cv2.absdiff(shrunk(ours[inside], _BLOCK), shrunk(theirs[inside], _BLOCK)).mean()
    if difference > _MOST_DIFFERENCE:
        raise ReaderError(
            f"featcache and {name} decode it to different colours (by {difference:.0f} of 255), so neither is trusted; "
            "save it again as an RGB tiled TIFF"
        )
