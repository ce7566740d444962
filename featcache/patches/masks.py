"""Thresholds, morphology and connected pieces, on images of one channel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

# One channel of 8 bits; a mask holds 0 and 255. OpenCV's own type for it allows no bitwise operators.
Plane = Any

_MARGIN = 4  # pixels that count as a piece's surroundings


def above(plane: Plane, limit: float) -> Plane:
    return cv2.threshold(plane, limit, 255, cv2.THRESH_BINARY)[1]


def at_most(plane: Plane, limit: float) -> Plane:
    return cv2.threshold(plane, limit, 255, cv2.THRESH_BINARY_INV)[1]


def above_share(plane: Plane, share: float, other: Plane) -> Plane:
    return cv2.compare(plane, cv2.convertScaleAbs(other, alpha=share), cv2.CMP_GT)


def square(side: int) -> Plane:
    return np.ones((side, side), np.uint8)


def disc(side: int) -> Plane:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def opened(mask: Plane, element: Plane) -> Plane:
    # OpenCV's own opening shifts the mask by a pixel if the element's side is even.
    centre = (len(element) - 1) // 2
    return cv2.dilate(cv2.erode(mask, element), element, anchor=(centre, centre))


def closed(mask: Plane, element: Plane) -> Plane:
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, element)


def dilated(mask: Plane, element: Plane) -> Plane:
    return cv2.dilate(mask, element)


def halved(image: Plane) -> Plane:
    height, width = image.shape[:2]
    if height % 2 or width % 2:
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def doubled(plane: Plane, shape: tuple[int, ...]) -> Plane:
    """Undo the halving of an image of `shape`."""
    size = 2 * plane.shape[1], 2 * plane.shape[0]
    return cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT)[: shape[0], : shape[1]]


def without_specks(mask: Plane, area: float) -> Plane:
    """Drop the pieces of less than about `area` pixels."""
    # An outline runs through the centres of pixels, so by Pick's theorem half its length is added.
    specks = [line for line in _outlines(mask) if cv2.contourArea(line) + cv2.arcLength(line, True) / 2 + 1 < area]
    return cv2.drawContours(mask.copy(), specks, -1, (0,), cv2.FILLED)


@dataclass(frozen=True)
class Piece:
    """A connected part of a mask, within a box that leaves a margin around it."""

    box: tuple[slice, slice]
    mask: Plane

    @property
    def area(self) -> int:
        return cv2.countNonZero(self.mask)

    def width(self, *, gaps: int = 1) -> float:
        """That of a band whose pixels are, on average, as far from its edge, once narrower `gaps` are closed."""
        padded = closed(cv2.copyMakeBorder(self.mask, gaps, gaps, gaps, gaps, cv2.BORDER_CONSTANT), square(gaps))
        return 4 * cv2.mean(cv2.distanceTransform(padded, cv2.DIST_L1, 3, dstType=cv2.CV_8U), padded)[0] - 2

    def mean(self, plane: Plane) -> float:
        return cv2.mean(plane[self.box], self.mask)[0]

    def median(self, plane: Plane) -> float:
        return _median(plane[self.box], self.mask)

    def share(self, mask: Plane) -> float:
        return self.mean(mask) / 255

    def median_around(self, plane: Plane, *, without: Plane) -> float:
        """The median just outside the piece, or 0 if all of that is in `without`."""
        ring = dilated(self.mask, square(2 * _MARGIN + 1)) & ~dilated(self.mask | without[self.box], square(3))
        return _median(plane[self.box], ring)


def _median(plane: Plane, mask: Plane) -> float:
    counts = cv2.calcHist([plane], [0], mask, [256], [0, 256]).cumsum()
    return float(np.searchsorted(counts, counts[-1] / 2))


def select_pieces(mask: Plane, chosen: Callable[[Piece], bool], *, min_area: float) -> Plane:
    """The mask of the pieces that are `chosen`, among those whose outline encloses at least `min_area`."""
    selected = np.zeros_like(mask)
    for outline in _outlines(mask):
        if cv2.contourArea(outline) >= min_area and chosen(piece := _piece(mask, outline)):
            selected[piece.box] |= piece.mask
    return selected


def share_inside(outline: Any, mask: Plane) -> float:
    """The share of what an outline encloses that lies in `mask`."""
    left, top, width, height = cv2.boundingRect(outline)
    inside = cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], (255,), offset=(-left, -top))
    return cv2.mean(mask[top : top + height, left : left + width], inside)[0] / 255


def _outlines(mask: Plane) -> list[Any]:
    """The outer outline of every piece, also of one that lies in another's hole."""
    outlines, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    return [outlines[index] for index in np.flatnonzero(hierarchy[0, :, 3] < 0).tolist()] if outlines else []


def _piece(mask: Plane, outline: Any) -> Piece:
    x, y, width, height = cv2.boundingRect(outline)
    left = max(x - _MARGIN, 0)
    top = max(y - _MARGIN, 0)
    box = np.s_[top : y + height + _MARGIN, left : x + width + _MARGIN]
    part = mask[box].copy()
    start_x, start_y = outline[0, 0].tolist()
    cv2.floodFill(part, None, (start_x - left, start_y - top), (1,), flags=8)
    return Piece(box, cv2.inRange(part, 1, 1))
