"""Telling tissue from glass and ink, in an overview of about 8 µm/px."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.sampling import SMEAR_HSV, TissueMethod
from featcache.slides.reader import Pixels
from featcache_stats.common.errors import SlideError

MIN_CHROMA = 10  # the spread of R, G and B above which a pixel is stained, once glass is made white
_SMOOTH_GLASS, _SMOOTH_STROKE = 4, 6  # the range of greys among 3 × 3 pixels
_DARK = 60  # the brightest channel of a fluorescence scan's background
_FILLER = 254  # the white that scanners put where they did not look, though some glass is as white
_NO_TINT = np.full(3, 255.0)
_SAME_COLOUR = 6  # of 255
_SPECK = 16  # pixels, about 0.001 mm²
_SAMPLE = 50_000  # pixels from which a slide's colours are judged
_BAND = 32  # rows

# For ranges of hue, the saturation above which a pixel counts. Both are in OpenCV's units.
_Rules = dict[tuple[int, int], int]
_ORANGE_RED, _GREEN, _BLUE, _PURPLE_TO_PINK, _RED = (0, 6), (35, 99), (100, 122), (130, 170), (175, 180)
_VIVID_INK: _Rules = {_ORANGE_RED: 165, _GREEN: 40, _BLUE: 130, _RED: 165}
_SMOOTH_INK: _Rules = {_ORANGE_RED: 70, _GREEN: 10, _BLUE: 60, _RED: 70}
_INK_RIM: _Rules = dict.fromkeys((_ORANGE_RED, _GREEN, _BLUE, (173, 180)), 8)

# One channel of 8 bits; a mask holds 0 and 255. OpenCV's own type for it allows no bitwise operators.
_Plane = Any


class Masks(NamedTuple):
    tissue: NDArray[np.bool_]
    pen: NDArray[np.bool_]


def find_tissue(overview: Pixels, method: TissueMethod, *, without_pen: bool = True) -> Masks:
    """Return the masks, or raise for an image that is no brightfield slide. With `all`, everything is tissue."""
    roughness = cv2.morphologyEx(cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, _square(3))
    glass = _glass_colour(_sample(overview), _sample(roughness) <= _SMOOTH_GLASS)
    hsv = hue, saturation, value = _balanced_hsv(overview, glass)
    stained = ~_at_most(cv2.multiply(saturation, value, scale=1 / 255), MIN_CHROMA)
    smooth = _at_most(roughness, _SMOOTH_STROKE)
    pen = _find_pen(hsv, smooth, _sample(hue)[_sample(stained) > 0], blue=method != "smear")
    if method == "all":
        return Masks(np.ones(pen.shape, bool), pen > 0)
    _check_brightfield(_sample(overview), _sample(stained) > 0, _sample(pen) > 0)
    if method == "smear":
        stained = cv2.inRange(cv2.cvtColor(overview, cv2.COLOR_RGB2HSV), *SMEAR_HSV)
    allowed = ~pen if without_pen else np.full_like(pen, 255)
    # Closing joins scattered cells and the walls of fat; opening then drops dust.
    tissue = cv2.morphologyEx(stained & allowed, cv2.MORPH_CLOSE, _disc(13 if method == "smear" else 5))
    return Masks(cv2.morphologyEx(tissue & allowed, cv2.MORPH_OPEN, _disc(3)) > 0, pen > 0)


def _balanced_hsv(overview: Pixels, glass: NDArray[np.float64]) -> list[_Plane]:
    """Make the glass white, and split hue, saturation and value. A band at a time needs no large temporaries."""
    planes = [np.empty(overview.shape[:2], np.uint8) for _ in range(3)]
    for top in range(0, len(overview), _BAND):
        band = slice(top, top + _BAND)
        balanced = cv2.transform(overview[band], np.diag(255 / glass))
        cv2.split(cv2.cvtColor(balanced, cv2.COLOR_RGB2HSV), [plane[band] for plane in planes])
    return planes


def _sample(image: NDArray[Any]) -> NDArray[Any]:
    """Evenly spread pixels, the same ones for every image of one size."""
    step = max(1, round((image.shape[0] * image.shape[1] / _SAMPLE) ** 0.5))
    return image[::step, ::step].reshape(-1, *image.shape[2:])


def _square(side: int) -> _Plane:
    return np.ones((side, side), np.uint8)


def _disc(side: int) -> _Plane:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _glass_colour(sample: Pixels, smooth: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Take the brightest common colour among smooth, nearly grey pixels; white if tissue leaves no glass."""
    darkest, brightest = _extremes(sample)
    filler = smooth & (darkest >= _FILLER)
    # Beside pure white a tint may be pale tissue, so only a faint one is taken for glass.
    tint = 16 if filler.sum() > 0.1 * smooth.sum() else 36
    glass = sample[smooth & ~filler & (darkest > 140) & (brightest - darkest <= tint)]
    if len(glass) < 0.02 * len(sample):
        return _NO_TINT
    green = glass[:, 1]  # both stains absorb green most
    colour = np.median(glass[green >= np.percentile(green, 90) - _SAME_COLOUR], axis=0)
    # Pale tissue has smooth spots too, but most of it is rough.
    alike = _extremes(np.abs(sample - colour))[1] <= _SAME_COLOUR
    return colour if alike.any() and smooth[alike].mean() > 0.5 else _NO_TINT


def _extremes(sample: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    channels = np.ascontiguousarray(sample.T)
    return channels.min(axis=0), channels.max(axis=0)


def _find_pen(hsv: Sequence[_Plane], smooth: _Plane, stain_hues: NDArray[np.uint8], *, blue: bool) -> _Plane:
    """Ink is a stroke in a colour that this slide's stain does not have, or a smooth one in a colour that few have."""
    hue, saturation, value = hsv

    def coloured(rules: _Rules) -> _Plane:
        least = np.full(256, 255, np.uint8)
        for (first, last), above in rules.items():
            if blue or first != _BLUE[0]:
                least[first : last + 1] = np.minimum(least[first : last + 1], above)
        return cv2.compare(saturation, cv2.LUT(hue, least), cv2.CMP_GT)

    vivid = dict(_VIVID_INK)
    pink = stain_hues[(stain_hues >= _PURPLE_TO_PINK[0]) & (stain_hues <= _PURPLE_TO_PINK[1])]
    if len(pink) > 0.3 * len(stain_hues):
        # On H&E even pale blue is ink, and so is a red well beyond this slide's eosin.
        vivid |= {(_BLUE[0], 114): 25, _ORANGE_RED: 70, (max(171, int(np.median(pink)) + 12), 180): 70}
    # Over pink tissue black ink is a dull maroon, whereas crowded nuclei are as dark but bluer and more saturated.
    black = _at_most(value, 60) | (_at_most(value, 115) & ~coloured({(0, 151): 70, (152, 180): 135}))
    ink = black | coloured(vivid) | (smooth & coloured(_SMOOTH_INK))
    strokes = _large(cv2.morphologyEx(ink, cv2.MORPH_OPEN, _square(3)))
    if not cv2.countNonZero(strokes):
        return strokes
    # A stroke fades at its rim, which would otherwise outline it as tissue.
    near = cv2.dilate(strokes, _square(13))
    return cv2.dilate(near & (ink | coloured(_INK_RIM)), _disc(3))


def _at_most(plane: _Plane, limit: int) -> _Plane:
    return cv2.threshold(plane, limit, 255, cv2.THRESH_BINARY_INV)[1]


def _large(mask: _Plane) -> _Plane:
    """Drop specks, such as a cluster of red cells or of pigment."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    specks = [outline for outline in outlines if cv2.contourArea(outline) < _SPECK]
    return cv2.drawContours(mask, specks, -1, (0,), cv2.FILLED)


def _check_brightfield(sample: Pixels, stained: NDArray[np.bool_], pen: NDArray[np.bool_]) -> None:
    darkest, brightest = _extremes(sample)
    black = brightest < _DARK
    # Some scanners leave black where they did not look, but then glass or tissue is bright in every channel.
    lit = darkest[~black & (darkest < _FILLER)]
    if black.mean() > 0.25 and (not len(lit) or np.median(lit) < _DARK):
        raise SlideError(
            "its background is black, so it is a fluorescence scan or a label mask, not a brightfield slide"
        )
    unnatural = pen | ((darkest < 8) & (brightest > 247))
    if stained.mean() > 0.02 and unnatural[stained].mean() > 0.5:
        _, counts = np.unique(sample[stained].astype(np.int32) @ (65536, 256, 1), return_counts=True)
        if np.sort(counts)[-8:].sum() > 0.9 * stained.sum():
            raise SlideError("it has only a few flat colours, so it is a label mask or pen on blank glass, not tissue")
