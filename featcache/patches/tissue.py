"""Telling tissue from glass and ink, in an overview of about 8 µm/px."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.masks import (
    Piece,
    Plane,
    above,
    above_share,
    at_most,
    closed,
    dilated,
    disc,
    doubled,
    opened,
    select_pieces,
    share_inside,
    square,
    without_specks,
)
from featcache.patches.pen import find_pen
from featcache.patches.planes import FILLER, MIN_CHROMA, Planes, extremes, measure_planes, sample
from featcache.patches.sampling import SMEAR_HSV, TissueMethod
from featcache.slides.reader import Pixels
from featcache_stats.common.errors import SlideError

_DARK = 60  # the brightest channel of a fluorescence scan's background
_STAIN_HUES = {(0, 8): 0, (98, 179): 0}  # from haematoxylin's blue to eosin's red
_STAIN_CHROMA = 24  # in those hues, beyond any tint of glass or mounting medium
_DEEP_CHROMA = 40  # the same in any hue
_SHADE = 4  # grey levels below the glass
_FAT_PURPLE = 4
_PALE_PURPLE = 14
_SOME_GRAIN = 2
_PALE_GRAIN = 4
_FAT_GRAIN = 7
_TISSUE_GRAIN = 20
# Areas, in pixels of the halved overview, of which 3,900 make a square millimetre.
_SPECK = 3
_SMALL_HOLE = 200  # about a patch of 224 µm
_FRAGMENT = 100
_FADED_FRAGMENT = 400


class Masks(NamedTuple):
    tissue: NDArray[np.bool_]
    pen: NDArray[np.bool_]


def find_tissue(overview: Pixels, method: TissueMethod, *, without_pen: bool = True) -> Masks:
    """Return the masks, or raise for an image that is no brightfield slide. With `all`, everything is tissue."""
    planes = measure_planes(overview)
    marks = find_pen(planes, blue=method != "smear")
    pen = dilated(doubled(marks, overview.shape), disc(3))
    ink = dilated(marks, disc(3))  # with the pixels that halving mixed with it
    if method == "all":
        return Masks(np.ones(pen.shape, bool), pen > 0)
    stained = above(planes.chroma, MIN_CHROMA)
    _check_brightfield(sample(overview[::2, ::2]), sample(stained) > 0, sample(ink) > 0)
    if method == "smear":
        allowed = ~pen if without_pen else np.full_like(pen, 255)
        cells = cv2.inRange(cv2.cvtColor(overview, cv2.COLOR_RGB2HSV), *SMEAR_HSV)
        # Closing joins scattered cells; opening then drops dust.
        return Masks(opened(closed(cells & allowed, disc(13)) & allowed, disc(3)) > 0, pen > 0)
    tissue = _with_faint_tissue(_plain_tissue(planes) & ~ink, planes, ink)
    tissue = _with_holes(tissue, planes) & ~ink
    tissue |= ink & stained & dilated(tissue, disc(3))
    if not without_pen:
        return Masks(_trimmed(tissue | closed(ink & stained, disc(3)), overview, planes) > 0, pen > 0)
    return Masks((_trimmed(tissue, overview, planes) & ~pen) > 0, pen > 0)


def _plain_tissue(planes: Planes) -> Plane:
    """What has the colour of a stain, or without colour is dark and grainy."""
    darkness = ~planes.green
    grain = cv2.max(planes.grain, planes.coarse_grain)
    # A tint of the glass has no grain, and a shadow has little colour for its darkness.
    pale = above(planes.chroma, MIN_CHROMA) & dilated(above(grain, _SOME_GRAIN), square(7))
    pale &= above_share(planes.chroma, 0.18, darkness)
    coloured = planes.coloured(_STAIN_HUES) & (pale | above(planes.chroma, _STAIN_CHROMA))
    coloured |= above(planes.chroma, _DEEP_CHROMA)
    # Dust and a coverslip's edge are dark and grainy too, but over a narrower area.
    dense = closed(above(darkness, 4 * _SHADE) & above(planes.grain, _TISSUE_GRAIN), disc(3))
    # Where the focus is poor, only a broad area of coarse grain is left.
    broad = closed((above(darkness, 4 * _SHADE) | pale) & above(grain, _PALE_GRAIN), square(3))
    broad = dilated(cv2.erode(broad, square(45)), square(35))  # less the reach of the coarse grain
    return closed(coloured, disc(3)) | opened(dense, disc(9)) | broad


def _with_faint_tissue(plain: Plane, planes: Planes, ink: Plane) -> Plane:
    """Add fat and faded tissue, which differ from glass only by a trace of stain that has grain."""
    darkness = ~planes.green
    # The colour and the coarse grain of plain tissue spill over the glass beside it, so there they do not count.
    purple = cv2.blur(planes.purple & ~dilated(plain, disc(3)), (5, 5))
    walls = above(purple, _FAT_PURPLE) & above(planes.grain, _FAT_GRAIN) & above_share(planes.grain, 0.5, darkness)
    faded = above(planes.purple, _PALE_PURPLE) & above_share(planes.purple, 1.6, darkness)
    faded &= above(cv2.max(planes.grain, planes.coarse_grain & ~dilated(plain, square(13))), _PALE_GRAIN)
    faint = (walls | faded) & above(darkness, _SHADE) & ~dilated(ink, square(5))
    # Closing joins the walls of fat cells; opening then drops halos, scratches and dust.
    faint = opened(closed(faint | plain, disc(7)) & ~plain, disc(5))

    def is_tissue(piece: Piece) -> bool:
        return piece.share(plain) > 0.05 or (piece.area >= _FADED_FRAGMENT and piece.mean(planes.purple) > 8)

    joined = select_pieces(closed(plain | faint, disc(3)), is_tissue, min_area=_FRAGMENT)
    return without_specks(plain | joined, _SPECK)


def _with_holes(tissue: Plane, planes: Planes) -> Plane:
    """Add the holes that are small, or that hold something, such as colloid, mucus or more fat."""
    outlines, hierarchy = cv2.findContours(tissue, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    filled = tissue.copy()
    if not outlines:
        return filled
    holes = [outlines[index] for index in np.flatnonzero(hierarchy[0, :, 3] >= 0).tolist()]
    content = above(planes.purple, _PALE_PURPLE) | above(planes.grain, _FAT_GRAIN)
    content &= at_most(planes.green, 255 - _SHADE)
    for hole in holes:
        if cv2.contourArea(hole) <= _SMALL_HOLE or share_inside(hole, content) > 0.4:
            cv2.fillPoly(filled, [hole], (255,))
    return filled


def _trimmed(tissue: Plane, overview: Pixels, planes: Planes) -> Plane:
    """Bring a mask to the overview's size, without the glass that halving left along its edge."""
    mask = doubled(tissue, overview.shape)
    shaded = at_most(cv2.extractChannel(overview, 1), planes.glass[1] - 1.5 * _SHADE)
    return cv2.erode(mask, square(3)) | (mask & shaded)


def _check_brightfield(pixels: Pixels, stained: NDArray[np.bool_], pen: NDArray[np.bool_]) -> None:
    darkest, brightest = extremes(pixels)
    black = brightest < _DARK
    # Some scanners leave black where they did not look, but then glass or tissue is bright in every channel.
    lit = darkest[~black & (darkest < FILLER)]
    if black.mean() > 0.25 and (not len(lit) or np.median(lit) < _DARK):
        raise SlideError(
            "its background is black, so it is a fluorescence scan or a label mask, not a brightfield slide"
        )
    unnatural = pen | ((darkest < 8) & (brightest > 247))
    if stained.mean() > 0.02 and unnatural[stained].mean() > 0.5:
        _, counts = np.unique(pixels[stained].astype(np.int32) @ (65536, 256, 1), return_counts=True)
        if np.sort(counts)[-8:].sum() > 0.9 * stained.sum():
            raise SlideError("it has only a few flat colours, so it is a label mask or pen on blank glass, not tissue")
