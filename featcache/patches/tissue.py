"""Telling tissue from glass and ink, in an overview of about 8 µm/px."""

from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from featcache.patches.sampling import TissueMethod
from featcache.slides.reader import Pixels
from featcache_stats.errors import SlideError

SMEAR_HSV = (107, 12, 0), (136, 255, 255)  # Chiu et al.'s range, in OpenCV's units: hue is 0 to 179
MIN_CHROMA = 10  # the spread of R, G and B above which a pixel is stained, once glass is made white
_SMOOTH = 6  # the range of greys among 3 × 3 pixels of bare glass, or of ink on it
_DARK = 50  # the brightest channel of a fluorescence scan's background
_SAMPLE = 100_000  # pixels from which a slide's colours are judged


class Masks(NamedTuple):
    tissue: NDArray[np.bool_]
    pen: NDArray[np.bool_]


def find_tissue(overview: Pixels, method: TissueMethod) -> Masks:
    """Return the masks, or raise for an image that is no brightfield slide. With `all`, everything is tissue."""
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    roughness = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _square(3))
    step = max(1, round((grey.size / _SAMPLE) ** 0.5))
    sample = overview[::step, ::step].reshape(-1, 3)
    glass = _glass_colour(sample[roughness[::step, ::step].ravel() <= _SMOOTH], len(sample))
    gains = np.minimum(np.arange(256)[:, None] * (255 / glass), 255).round().astype(np.uint8)
    balanced = cv2.LUT(overview, gains[:, None])
    hsv = cv2.cvtColor(balanced, cv2.COLOR_RGB2HSV)
    pen = _find_pen(hsv, roughness, blue=method != "smear")
    if method == "all":
        return Masks(np.ones(grey.shape, bool), pen > 0)
    stained = cv2.inRange(cv2.cvtColor(overview, cv2.COLOR_RGB2HSV), *SMEAR_HSV) if method == "smear" else _stained(hsv)
    _check_brightfield(sample, stained[::step, ::step].ravel() > 0, pen[::step, ::step].ravel() > 0)
    # Closing joins scattered cells and the walls of fat; opening then drops dust.
    tissue = cv2.morphologyEx(cv2.subtract(stained, pen), cv2.MORPH_CLOSE, _disc(5))
    tissue = cv2.morphologyEx(cv2.subtract(tissue, pen), cv2.MORPH_OPEN, _square(3))
    return Masks(tissue > 0, pen > 0)


def _square(side: int) -> MatLike:
    return np.ones((side, side), np.uint8)


def _disc(side: int) -> MatLike:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _glass_colour(smooth: Pixels, total: int) -> NDArray[np.float64]:
    """Take the brightest common colour among smooth, nearly grey pixels; white if tissue leaves no glass."""
    darkest, chroma = smooth.min(axis=1), np.ptp(smooth, axis=1)
    filler = darkest >= 254  # what scanners put where they did not look, though some glass is this white too
    # Beside pure white a tint may be pale tissue, so only a faint one is taken for glass.
    glass = (
        smooth[~filler & (darkest > 140) & (chroma <= (16 if filler.mean() > 0.1 else 36))] if len(smooth) else smooth
    )
    if len(glass) < 0.02 * total:
        return np.full(3, 255.0)
    green = glass[:, 1]  # both stains absorb green most
    return np.median(glass[green >= np.percentile(green, 90) - 6], axis=0)


def _stained(hsv: MatLike) -> MatLike:
    chroma = cv2.multiply(cv2.extractChannel(hsv, 1), cv2.extractChannel(hsv, 2), scale=1 / 255)
    return cv2.threshold(chroma, MIN_CHROMA, 255, cv2.THRESH_BINARY)[1]


def _find_pen(hsv: MatLike, roughness: MatLike, *, blue: bool) -> MatLike:
    """Ink is a broad mark in a colour that no stain has, or a smooth one in a colour that few have."""

    def coloured(first_hue: int, last_hue: int, saturation: int) -> MatLike:
        return cv2.inRange(hsv, (first_hue, saturation, 0), (last_hue, 255, 255))

    vivid = coloured(35, 100, 40) | coloured(175, 180, 165) | coloured(0, 6, 165)
    vivid |= cv2.inRange(hsv, (0, 0, 0), (180, 255, 60)) | cv2.inRange(hsv, (0, 0, 0), (180, 120, 100))
    faint = coloured(35, 100, 10) | coloured(175, 180, 70) | coloured(0, 6, 70)
    if blue:
        vivid |= coloured(100, 122, 130)
        faint |= coloured(100, 122, 60)
    core = cv2.morphologyEx(vivid | (faint & cv2.inRange(roughness, (0,), (_SMOOTH,))), cv2.MORPH_OPEN, _disc(5))
    if not core.any():
        return core
    # A stroke fades at its rim, which would otherwise outline it as tissue.
    rim = coloured(35, 123 if blue else 100, 8) | coloured(173, 180, 8) | coloured(0, 8, 8) | vivid
    return cv2.dilate(core | (cv2.dilate(core, _square(13)) & rim), _disc(3))


def _check_brightfield(sample: Pixels, stained: NDArray[np.bool_], pen: NDArray[np.bool_]) -> None:
    scanned = sample.min(axis=1) < 254
    dark = sample.max(axis=1) < _DARK
    if dark.sum() > 0.25 * len(sample) and np.median(sample[scanned & ~dark, :].min(axis=1).tolist() or [0]) < 40:
        raise SlideError(
            "its background is black, so it is a fluorescence scan or a label mask, not a brightfield slide"
        )
    if stained.sum() > 0.02 * len(sample) and pen[stained].mean() > 0.5:
        _, counts = np.unique(sample[stained].astype(np.int32) @ (65536, 256, 1), return_counts=True)
        if np.sort(counts)[-8:].sum() > 0.9 * stained.sum() and (stained & ~pen).sum() < 0.02 * len(sample):
            raise SlideError("it has only a few flat colours, so it is a label mask or ink on bare glass, not tissue")
