"""Making and damaging slide files, and the reference that readers are held to."""

from contextlib import closing
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
import simplejpeg
import tifffile
import torch
from openslide import OpenSlide
from PIL import Image

from featcache.patches.mosaic import Mosaic, Zoom
from featcache.slides.readers import open_slide
from featcache.synthetic.tissue import draw_tissue

needs_cucim = pytest.mark.skipif(find_spec("cucim") is None, reason="cuCIM is not installed")
READERS = ["tiff", "openslide", pytest.param("cucim", marks=needs_cucim)]


@cache
def _tissue(width, height, **knobs):
    return draw_tissue(width, height, **knobs)


def tissue(width=1120, height=896, *, fill=1, **knobs):
    return _tissue(width, height, fill=fill, **knobs).copy()


def openslide_pixels(path, corner=(0, 0), size=None):
    """OpenSlide's level 0 on white."""
    with OpenSlide(path) as slide:
        region = slide.read_region(tuple(map(int, corner)), 0, size or slide.dimensions)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, "white"), region))[..., :3]


def read_level(path, reader, level=0, shrink=1):
    with closing(open_slide(path, reader)) as slide:
        mosaic = Mosaic(slide, Zoom(level, shrink))
        return mosaic.read((0, 0, mosaic.width, mosaic.height))


class LibJpeg:
    """Stands in for a GPU's JPEG engines."""

    def __init__(self, device):
        self.device = device

    def decode(self, files):
        stacks = [simplejpeg.decode_jpeg(file, fastupsample=not files.interpolated) for file in files.split()]
        return torch.from_numpy(np.concatenate(stacks).reshape(-1, *files.tile_size, 3))


def difference(ours, theirs):
    return np.abs(np.asarray(ours, float) - theirs)


def write_tiff(path, pixels, *, mpp=0.5, levels=(1,), **settings):
    """Write a generic TIFF, tiled and lossless unless `settings` say otherwise."""
    settings = {"tile": (256, 256), "photometric": "rgb", "metadata": None} | settings
    with tifffile.TiffWriter(path) as tiff:
        for factor in levels:
            scale = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "centimeter"} if mpp else {}
            level = pixels if factor == 1 else np.asarray(Image.fromarray(pixels).reduce(factor))
            tiff.write(level, subfiletype=int(factor > 1), **scale | settings)
    return path


def overwrite_tag(path, name, value, page=0):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tag = tiff.pages[page].tags[name]
        tag.overwrite(value(tag.value) if callable(value) else value, dtype=None if callable(value) else "I")


def drop_tiles(path, indices, page=0):
    """Leave tiles out, as scanners do with empty glass."""
    for name in ("TileOffsets", "TileByteCounts"):
        overwrite_tag(
            path, name, lambda values: [0 if at in indices else value for at, value in enumerate(values)], page
        )


def corrupt_tile(path, index, how="noise", page=0):
    with tifffile.TiffFile(path) as tiff:
        start, length = tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]
    noise = np.random.default_rng(0).bytes
    skip, content = {
        "noise": (length // 3, noise(length // 3)),
        "zeros": (length // 3, bytes(length // 3)),
        "tail": (length // 2, bytes(length - length // 2)),
        "whole": (0, noise(length)),
    }[how]
    with path.open("r+b") as file:
        file.seek(start + skip)
        file.write(content)


def write_leica(path, pixels, *, offset):
    """Write an SCN file at 0.5 µm/px, whose scan starts `offset` pixels into the slide."""
    height, width = pixels.shape[:2]
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="{(width + 2 * offset[0]) * 500}" sizeY="{(height + 2 * offset[1]) * 500}"><image>
        <creationDate>2020-01-01T00:00:00Z</creationDate><device model="synthetic" version="1"/>
        <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
        <view sizeX="{width * 500}" sizeY="{height * 500}" offsetX="{offset[0] * 500}" offsetY="{offset[1] * 500}"/>
        <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
        <illuminationSettings><illuminationSource>brightfield</illuminationSource>
        </illuminationSettings></scanSettings></image></collection></scn>"""
    return write_tiff(path, pixels, description=description, compression="jpeg")
