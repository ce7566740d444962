"""Telling YCbCr from RGB by the pixels themselves, for the files whose tags cannot be believed."""

import cv2
import numpy as np
from numpy.typing import NDArray

_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]], np.float32)
_MARGIN = 16  # grey levels by which lossy coding may push a colour out of range
_MOST_OUT_OF_RANGE = 0.02
# Detail in the second and third channel, against the first. For H&E it is about 0.2 in YCbCr, and over 1 in RGB.
_MOST_CHROMA_DETAIL = 0.5
_LEAST_DETAIL = 0.5  # grey levels between neighbouring pixels


def to_rgb(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Convert from full-range YCbCr, as JPEG defines it."""
    return np.asarray(cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), np.uint8)


def could_be_ycbcr(pixels: NDArray[np.uint8]) -> bool:
    """Whether the values are colours at all as YCbCr. The RGB values of glass and of pale tissue are not."""
    channels = np.ascontiguousarray(pixels.reshape(-1, 3).T)
    rgb = _TO_RGB @ (channels - np.array([[0], [128], [128]], np.float32))
    out_of_range = ((rgb < -_MARGIN) | (rgb > 255 + _MARGIN)).any(axis=0)
    return bool(out_of_range.mean() <= _MOST_OUT_OF_RANGE)


def looks_like_ycbcr(pixels: NDArray[np.uint8]) -> bool:
    """Whether the values could be YCbCr, and the first channel has most of the detail, as brightness does."""
    if pixels.shape[1] < 2 or not could_be_ycbcr(pixels):
        return False
    first, *others = cv2.mean(cv2.absdiff(pixels[:, 1:], pixels[:, :-1]))[:3]
    return bool(first >= _LEAST_DETAIL and max(others) <= _MOST_CHROMA_DETAIL * first)
