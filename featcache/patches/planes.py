"""The colour, darkness and texture of an overview, from which tissue and pen are told."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.masks import Plane, doubled, halved, square
from featcache.slides.reader import Pixels

MIN_CHROMA = 10  # the spread of R, G and B above which a pixel is coloured, once glass is made white
FILLER = 254  # the white that scanners put where they did not look, though some glass is as white
_SMOOTH_GLASS = 4  # the range of greys among 3 × 3 pixels
_NO_TINT = np.full(3, 255.0)
_SAME_COLOUR = 6  # of 255
_SAMPLE = 50_000  # pixels from which a slide's colours are judged
_LINES = np.array(
    [
        [[0, 0, 0], [1, -2, 1], [0, 0, 0]],
        [[0, 1, 0], [0, -2, 0], [0, 1, 0]],
        [[1, 0, 0], [0, -2, 0], [0, 0, 1]],
        [[0, 0, 1], [0, -2, 0], [1, 0, 0]],
    ],
    np.float32,
)


@dataclass(frozen=True)
class Planes:
    """An overview at half its size, about 16 µm/px, with its glass made white."""

    glass: NDArray[np.float64]  # the colour that was made white
    green: Plane  # the channel that stains and inks absorb most
    hue: Plane  # in OpenCV's units, 0 to 179
    saturation: Plane
    value: Plane
    chroma: Plane
    purple: Plane  # by how much green is darker than red, and a little blue, in quarters of a level
    grain: Plane  # in tenths of a grey level: about 0 on glass and ink, and 20 to 80 in tissue
    coarse_grain: Plane  # the same at half the size again, which tissue that is out of focus still has

    def coloured(self, rules: dict[tuple[int, int], int]) -> Plane:
        """The mask of pixels whose saturation exceeds that given for their range of hue."""
        least = np.full(256, 255, np.uint8)
        for (first, last), saturation in rules.items():
            least[first : last + 1] = np.minimum(least[first : last + 1], saturation)
        return cv2.compare(self.saturation, cv2.LUT(self.hue, least), cv2.CMP_GT)


def measure_planes(overview: Pixels) -> Planes:
    # Halving averages out noise and JPEG artefacts, and leaves a quarter of the work.
    half = halved(overview)
    grey = cv2.cvtColor(half, cv2.COLOR_RGB2GRAY)
    roughness = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, square(3))
    glass, is_glass = _find_glass(sample(half), sample(roughness) <= _SMOOTH_GLASS)
    grains = [_grain(grey), doubled(_grain(halved(grey)), grey.shape)]
    if is_glass.any():  # whose grain is the scanner's noise
        grains = [cv2.addWeighted(grain, 1, grain, 0, -np.median(sample(grain)[is_glass])) for grain in grains]
    balanced = cv2.transform(half, np.diag(255 / glass))
    hue, saturation, value = cv2.split(cv2.cvtColor(balanced, cv2.COLOR_RGB2HSV))
    chroma = cv2.multiply(saturation, value, scale=1 / 255)
    red, green, blue = cv2.split(balanced)
    purple = cv2.addWeighted(cv2.addWeighted(red, 0.85, blue, 0.15, 0), 4, green, -4, 0)
    purple = cv2.min(purple, cv2.addWeighted(blue, 6, green, -6, 15))  # yellow is no trace of stain
    return Planes(glass, green, hue, saturation, value, chroma, purple, *grains)


def _grain(grey: Plane) -> Plane:
    """How much the grey varies in every direction at once, averaged over 5 × 5 pixels.

    It is the least second difference along four lines, less a share of the greatest. Along an edge, a streak of ink
    or a coverslip's rim one of them is about zero.
    """
    differences = [cv2.convertScaleAbs(cv2.filter2D(grey, cv2.CV_16S, line)) for line in _LINES]
    least = reduce(cv2.min, differences)
    greatest = reduce(cv2.max, differences)
    return cv2.blur(cv2.addWeighted(least, 10, greatest, -10 / 8, 0), (5, 5))


def _find_glass(pixels: Pixels, smooth: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the brightest common colour among smooth, nearly grey pixels, and the pixels that have it.

    If tissue leaves no glass, that is white and none.
    """
    darkest, brightest = extremes(pixels)
    filler = smooth & (darkest >= FILLER)
    # Beside pure white a tint may be pale tissue, so only a faint one is taken for glass.
    tint = 16 if filler.sum() > 0.1 * smooth.sum() else 36
    glass = pixels[smooth & ~filler & (darkest > 140) & (brightest - darkest <= tint)]
    if len(glass) >= 0.02 * len(pixels):
        green = glass[:, 1]
        colour = np.median(glass[green >= np.percentile(green, 90) - _SAME_COLOUR], axis=0)
        # Pale tissue has smooth spots too, but most of it is rough.
        alike = extremes(np.abs(pixels - colour))[1] <= _SAME_COLOUR
        if alike.any() and smooth[alike].mean() > 0.35:
            return colour, alike & smooth
    return _NO_TINT, np.zeros_like(smooth)


def sample(image: NDArray[Any]) -> NDArray[Any]:
    """Evenly spread pixels, the same ones for every image of one size."""
    step = max(1, round((image.shape[0] * image.shape[1] / _SAMPLE) ** 0.5))
    return image[::step, ::step].reshape(-1, *image.shape[2:])


def extremes(pixels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The darkest and the brightest channel of each pixel."""
    channels = np.ascontiguousarray(pixels.T)
    return channels.min(axis=0), channels.max(axis=0)
