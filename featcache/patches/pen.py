"""Finding pen marks. Lengths are in pixels of the halved overview, about 16 µm.

No routine stain is green, vivid blue or neutral black, so those colours are ink wherever they are. Red, purple and
dark brown are the colours of eosin, blood and thick sections too, so there a mark must also look like one: much darker
than what surrounds it, and either smooth or long and narrow.
"""

import cv2
import numpy as np

from featcache.patches.masks import (
    Piece,
    Plane,
    above,
    at_most,
    closed,
    dilated,
    opened,
    select_pieces,
    square,
    without_specks,
)
from featcache.patches.planes import MIN_CHROMA, Planes, sample

# Ranges of hue. A rule gives the saturation above which a pixel of that hue counts.
_ORANGE_RED = (0, 6)
_GREEN = (35, 99)
_BLUE = (100, 122)
_SKY_BLUE = (100, 114)
_PURPLE = (115, 155)
_RED = (173, 179)
_FIRST_PINK = 130  # H&E runs from here to red

_SMOOTH = 4  # the grain of ink on glass
_SHARP = 14  # the grain of tissue in focus
_CONTRAST = 45  # by which a mark's green is darker than that around it
_MAX_WIDTH = 90  # of a stroke
_MIN_LENGTH = 5  # of a stroke, in widths
_MAX_INK_SHARE = 0.2  # of the tissue; a colour that is more common is the stain's
# Areas
_SPECK = 7
_DOT = 24
_STROKE = 100
_LONG_STROKE = 400


class _Stain:
    """What this slide's tissue looks like, judged from a sample of the pixels that have both colour and grain."""

    def __init__(self, planes: Planes) -> None:
        self._tissue = (sample(planes.chroma) > MIN_CHROMA) & (sample(planes.grain) > _SMOOTH)
        present = self._tissue.mean() > 0.002
        self.grain = float(np.median(self._values(planes.grain))) if present else 0.0
        self.value = float(np.percentile(self._values(planes.value), 80)) if present else 255.0
        hues = self._values(planes.hue)
        pink = hues[hues >= _FIRST_PINK]
        self.has_eosin = present and len(pink) > 0.3 * len(hues)
        # The first hue that is redder than this slide's eosin.
        self.red = min(max(170, int(np.median(pink)) + 12), 175) if self.has_eosin else _RED[0]

    def lacks(self, colour: Plane) -> bool:
        """Whether so little of the tissue has this colour that it is not one of the stain's."""
        return bool(np.count_nonzero(self._values(colour)) <= _MAX_INK_SHARE * np.count_nonzero(self._tissue))

    def _values(self, plane: Plane) -> Plane:
        return sample(plane)[self._tissue]


def find_pen(planes: Planes, *, blue: bool) -> Plane:
    """Return the mask of ink. Without `blue`, blue and purple are taken for stain, as in a smear."""
    stain = _Stain(planes)
    foreign = _foreign_colours(planes, blue=blue, on_eosin=stain.has_eosin)
    # Over pink tissue black ink is a dull maroon, whereas crowded nuclei are as dark but bluer and more saturated.
    dull = ~planes.coloured({(0, 151): 70, (152, 179): 135})
    dull |= at_most(planes.value, 0.42 * stain.value) & at_most(planes.chroma, 40)
    dark = dull & at_most(planes.value, 0.62 * stain.value)
    red = planes.coloured({_ORANGE_RED: 70, (stain.red, 179): 70})
    purple = planes.coloured({_PURPLE: 40} if blue else {})
    strong = purple | at_most(planes.green, 80) | above(planes.chroma, 80) if blue else purple

    ink = without_specks(opened(foreign, square(2)), _SPECK)
    ink |= _smooth_marks(planes, dark | red | strong, stain, ink)
    ink |= _translucent_marks(planes, dark, ink, dot_grain=255 if stain.lacks(dark) else 0)
    ink |= _red_marks(planes, red, stain, ink)
    ink |= _purple_marks(planes, purple, stain, ink)
    if not cv2.countNonZero(ink):
        return ink
    # A mark fades at its rim, which would otherwise outline it as tissue.
    rim = planes.coloured(dict.fromkeys([_ORANGE_RED, _GREEN, _RED] + [_BLUE] * blue, 8))
    rim |= foreign | dark | red | (at_most(planes.grain, _SMOOTH) & planes.coloured({_PURPLE: 8}))
    return ink | (dilated(ink, square(7)) & rim)


def _foreign_colours(planes: Planes, *, blue: bool, on_eosin: bool) -> Plane:
    vivid = {_GREEN: 40}
    pale = {_GREEN: 10}
    if blue:
        # Beside eosin even pale blue is ink; without it, that is haematoxylin.
        vivid |= {_BLUE: 130, _SKY_BLUE: 25 if on_eosin else 130}
        pale |= {_BLUE: 60}
    black = at_most(planes.value, 115) & at_most(planes.chroma, 14)
    black |= at_most(planes.value, 50) & at_most(planes.chroma, 25)
    return black | planes.coloured(vivid) | (planes.coloured(pale) & at_most(planes.grain, _SMOOTH))


def _smooth_marks(planes: Planes, colour: Plane, stain: _Stain, ink: Plane) -> Plane:
    """Areas of `colour` with next to none of the grain that this slide's tissue has."""
    cores = opened(colour & ~ink & at_most(planes.grain, max(_SMOOTH, 0.2 * stain.grain)), square(3))
    if not cv2.countNonZero(cores):
        return cores
    flat = at_most(planes.coarse_grain, _SMOOTH)

    def is_mark(piece: Piece) -> bool:
        if piece.share(cores) < 0.3:
            return False
        contrast = _contrast(planes, piece, ink)
        if stain.grain >= _SHARP:
            return contrast > _CONTRAST and (piece.share(flat) > 0.15 or _is_stroke(piece))
        # With no sharp tissue to compare with, this may be tissue that is out of focus.
        if contrast < 2 * _CONTRAST:
            return False
        green = planes.green[piece.box][piece.mask > 0]
        spread = np.percentile(green, 30) - np.percentile(green, 5)  # the lighter part may be the rim
        if piece.share(flat) < 0.15:
            return bool(spread <= 2) and _is_stroke(piece)
        return bool((spread <= 6 and _is_stroke(piece)) or (spread <= 2 and piece.width() < _MAX_WIDTH))

    # Grain is averaged, so that of the tissue beside a mark reaches into it.
    return select_pieces(closed(dilated(cores, square(7)), square(5)) & colour, is_mark, min_area=_DOT)


def _translucent_marks(
    planes: Planes, colour: Plane, ink: Plane, *, dot_grain: float, stroke_grain: float = 255
) -> Plane:
    """Strokes and dots of `colour` that stand out, with at most the given grain of the tissue showing through."""

    def is_mark(piece: Piece) -> bool:
        if piece.area < _STROKE:
            return False
        inked = piece.share(ink)
        if inked > 0.6 or (inked > 0.2 and _is_stroke(piece)):
            return True  # a mark that runs on from glass over tissue
        grain = piece.median(planes.grain)
        if grain > stroke_grain or _contrast(planes, piece, ink) < _CONTRAST:
            return False
        return _is_stroke(piece) or (grain < dot_grain and piece.width() < _MAX_WIDTH / 2)

    return select_pieces(closed(opened(colour, square(2)), square(3)), is_mark, min_area=_STROKE / 2)


def _red_marks(planes: Planes, red: Plane, stain: _Stain, ink: Plane) -> Plane:
    if not stain.lacks(red):
        return _translucent_marks(planes, red & above(planes.saturation, 200), ink, dot_grain=0)
    marks = _translucent_marks(planes, red, ink, dot_grain=0.5 * stain.grain)
    vivid = cv2.countNonZero((ink | marks) & red & above(planes.saturation, 150))
    if vivid > max(_LONG_STROKE, 0.15 * cv2.countNonZero(red)):
        # A red pen was used, and it also left spots and faint streaks.
        streaks = planes.coloured({_ORANGE_RED: 35, (stain.red - 1, 179): 35})
        marks |= without_specks(closed(streaks, square(3)), _DOT)
    return marks


def _purple_marks(planes: Planes, purple: Plane, stain: _Stain, ink: Plane) -> Plane:
    """Marks in a deeper purple than this slide's. Lymphocytes are purple and fairly smooth, so limits are tight."""
    for saturation, dot_grain in ((85, 0.28), (120, 0.35), (160, 0.35)):
        if stain.lacks(deep := purple & above(planes.saturation, saturation)):
            return _translucent_marks(
                planes, deep, ink, dot_grain=dot_grain * stain.grain, stroke_grain=0.6 * stain.grain
            )
    return ink


def _contrast(planes: Planes, piece: Piece, ink: Plane) -> float:
    return piece.median_around(planes.green, without=ink) - piece.mean(planes.green)


def _is_stroke(piece: Piece) -> bool:
    width = piece.width()
    if width < _MAX_WIDTH and piece.area > _LONG_STROKE:
        # A ragged patch of tissue is all narrow parts too, until the gaps between them are closed.
        width = piece.width(gaps=min(round(width) | 1, 21))
    return width < _MAX_WIDTH and piece.area > _MIN_LENGTH * width**2
