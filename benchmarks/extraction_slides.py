"""Synthetic TCGA-like slides. Tiles are encoded once and repeated, so size costs little."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.synthetic.slides import Codec, encode_tiles, write_levels
from featcache.synthetic.tissue import GLASS, draw_tissue
from featcache_stats.common.files import replacing

FOLDER = Path(__file__).parent / "data" / "extraction"
DOWNSAMPLES = (1, 4, 16)
_TEXTURE_TILES = 4  # each way


@dataclass(frozen=True)
class Kind:
    mpp: float
    tile: int
    codec: Codec
    width: int
    height: int
    fill: float  # the share that is tissue
    # Noise, of 255, which decides a tile's size and so its time to decode. A 240 px RGB tile of tissue takes 28 kB.
    grain: float = 9


# A scanner's sizes seldom divide by 4, so its levels are 4.0002 times smaller and OpenSlide resamples them. The largest
# slide's do divide, which is the plain loop's best case.
SLIDES = {
    "40x-rgb-240-dense": Kind(0.2525, 240, "jpeg-rgb", 55_999, 44_123, 0.7),
    "40x-ycbcr-256-sparse": Kind(0.248, 256, "jpeg-ycbcr", 100_000, 80_000, 0.2),
    "20x-rgb-256-dense": Kind(0.5015, 256, "jpeg-rgb", 35_857, 28_070, 0.7),
    "20x-ycbcr-240-sparse": Kind(0.494, 240, "jpeg-ycbcr", 59_763, 44_015, 0.25),
    # Its tiles take 21 kB. On the real slide CMU-1, those under patches take 19 kB, and those full of tissue 24.
    "40x-rgb-240-light": Kind(0.2525, 240, "jpeg-rgb", 55_999, 44_123, 0.7, grain=7),
    "40x-jpeg2000-256": Kind(0.2525, 256, "jpeg2000-ycbcr", 15_937, 12_046, 0.6),
    "40x-for-networks": Kind(0.2525, 240, "jpeg-rgb", 39_841, 32_019, 0.7),
}
SMALL = Kind(0.5, 240, "jpeg-rgb", 2400, 1920, 0.6)


def slide(name: str) -> Path:
    return _written(FOLDER / f"{name}.svs", SLIDES[name], seed=0)


def small_slides(count: int) -> Path:
    """Return a folder of `count` small slides, no two of them the same file."""
    folder = FOLDER / f"small-{count}"
    for seed in range(count):
        _written(folder / f"small-{seed:05}.svs", SMALL, seed)
    return folder


def _written(path: Path, kind: Kind, seed: int) -> Path:
    if not path.exists():
        rng = np.random.default_rng(seed)
        levels = [(kind.width // step, kind.height // step, _tiles(kind, step, rng)) for step in DOWNSAMPLES]
        with replacing(path) as partial:
            write_levels(partial, levels, mpp=kind.mpp, tile=kind.tile, codec=kind.codec)
    return path


def _tiles(kind: Kind, downsample: int, rng: np.random.Generator) -> Iterator[bytes]:
    """Tissue is a rectangle in the middle, whose sides fall on level 0's tile borders."""
    margin = (1 - kind.fill**0.5) / 2
    spans = [
        (round(side * margin / kind.tile), round(side * (1 - margin) / kind.tile)) for side in (kind.width, kind.height)
    ]
    (left, right), (top, bottom) = np.array(spans) * kind.tile // downsample
    corners = (range(0, side // downsample, kind.tile) for side in (kind.height, kind.width))
    for y, x in itertools.product(*corners):
        box = (min(max(int(edge), 0), kind.tile) for edge in (left - x, top - y, right - x, bottom - y))
        yield _tile(kind, downsample, int(rng.integers(_TEXTURE_TILES**2)), *box)


@functools.cache
def _tile(kind: Kind, downsample: int, number: int, left: int, top: int, right: int, bottom: int) -> bytes:
    y, x = (place * kind.tile for place in divmod(number, _TEXTURE_TILES))
    pixels = np.full((kind.tile, kind.tile, 3), GLASS, np.uint8)
    pixels[top:bottom, left:right] = _texture(kind, downsample)[y + top : y + bottom, x + left : x + right]
    return next(encode_tiles(pixels, kind.tile, kind.codec))


@functools.cache
def _texture(kind: Kind, downsample: int) -> NDArray[np.uint8]:
    side = _TEXTURE_TILES * kind.tile
    tissue = draw_tissue(side, side, mpp=kind.mpp * downsample, nuclei=3000, fill=1)
    grain = np.random.default_rng(0).normal(0, kind.grain, (side, side, 1))
    return np.asarray(cv2.convertScaleAbs(tissue + grain), np.uint8)
