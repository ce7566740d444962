"""Noticing that a slide was decoded in the wrong colour space, from the colour of its glass.

Bare glass is bright and nearly grey, whatever the stain and the scanner. A decoder that confuses RGB with YCbCr turns
it magenta or salmon, and raises nothing.
"""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.ycbcr import looks_like_ycbcr

_SIDE = 256  # pixels, at most, that are looked at each way
_LEAST_SHARE = 0.01  # of the picture, for one of the colours below
_LEAST_SHARE_OF_ANY_COLOUR = 0.15
_FLAT = 6  # grey levels between neighbouring pixels
_STRONG_COLOUR = 90  # between a pixel's brightest and darkest channel; tinted glass stays under 40

# The lowest and highest RGB values that glass takes in each confusion.
_MAGENTA = (244, 95, 244), (255, 160, 255)  # RGB converted as if it were YCbCr
_SALMON = (190, 118, 118), (255, 138, 138)  # YCbCr left unconverted


def impossible_glass(overview: NDArray[np.uint8]) -> str | None:
    """Say what is wrong with the glass in an RGB picture of a whole slide, or return None if nothing is."""
    step = -(-max(overview.shape[:2]) // _SIDE)
    pixels = np.ascontiguousarray(overview[::step, ::step])
    # NumPy reduces along an axis of three many times more slowly than this.
    channels = cv2.split(pixels)
    brightest = reduce(np.maximum, channels)
    darkest = reduce(np.minimum, channels)
    steps = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    flat = _between(np.asarray(steps, np.uint8), (0, 0, 0), (_FLAT, _FLAT, _FLAT))
    grey = flat & (darkest >= 150) & (brightest - darkest <= 40)
    # Pure white fills the tiles that a scanner skipped, and so is no evidence that the others are right.
    glass_share = (grey & (darkest < 253)).mean()
    # No stain is this magenta, so it need not be flat, and pale tissue shows it where there is no glass.
    for name, misread in (("magenta", _between(pixels, *_MAGENTA)), ("salmon", flat & _between(pixels, *_SALMON))):
        if misread.mean() >= max(_LEAST_SHARE, 5 * glass_share):
            return _complaint(name, pixels[misread])
    if looks_like_ycbcr(pixels):
        return _complaint("salmon", pixels[pixels[..., 0] >= np.quantile(pixels[..., 0], 0.99)])
    coloured = flat & (brightest >= 200) & (brightest - darkest >= _STRONG_COLOUR)
    if coloured.mean() >= max(_LEAST_SHARE_OF_ANY_COLOUR, 50 * grey.mean()) and _is_background(pixels, coloured, flat):
        return _complaint("strongly coloured", pixels[coloured])
    return None


def _between(pixels: NDArray[np.uint8], lowest: tuple[int, ...], highest: tuple[int, ...]) -> NDArray[np.bool_]:
    return np.asarray(cv2.inRange(pixels, np.array(lowest), np.array(highest)) > 0)


def _is_background(pixels: NDArray[np.uint8], area: NDArray[np.bool_], flat: NDArray[np.bool_]) -> bool:
    """Whether the area has one colour and lies beside tissue, unlike a part of a gradient or of a test chart."""
    has_one_colour = pixels[area].std(axis=0).max() <= 2 * _FLAT
    return bool(has_one_colour and (~flat).mean() > max(0.02, (flat & ~area).mean()))


def _complaint(name: str, glass: NDArray[np.uint8]) -> str:
    red, green, blue = np.median(glass, axis=0).astype(int)
    return f"its glass is {name} (RGB {red}, {green}, {blue}), so its colours are wrong"
