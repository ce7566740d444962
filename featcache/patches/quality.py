"""The quality measures that are taken from a patch's own pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.sampling import SMEAR_HSV
from featcache.slides.reader import Pixels

COVERAGE_STEP = 4  # every fourth pixel each way gives a share to within about 0.01


def is_nuclear(red: Any, green: Any, blue: Any) -> Any:
    """Haematoxylin and azure absorb red, which eosin does not, and leave more blue than green. Needs signed values."""
    return (red < 140) & (blue - green >= 25)


def measure(patches: Pixels, *, smear: bool) -> dict[str, NDArray[np.float32]]:
    """Return `focus`, the variance of the grey patch's Laplacian, and `coverage`, the share in the colour of cells."""
    focus, coverage = np.empty((2, len(patches)), np.float32)
    side = -(-patches.shape[1] // COVERAGE_STEP)
    samples = np.empty((len(patches), side, side, 3), np.uint8)
    for index, (patch, sample) in enumerate(zip(patches, samples, strict=True)):
        laplacian = cv2.Laplacian(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), cv2.CV_16S)
        focus[index] = cv2.meanStdDev(laplacian)[1].item() ** 2
        cv2.resize(patch, (side, side), sample, interpolation=cv2.INTER_NEAREST)
    if len(patches):
        flat = samples.reshape(len(patches), -1, 3)
        if smear:
            cells = cv2.inRange(cv2.cvtColor(flat, cv2.COLOR_RGB2HSV), *SMEAR_HSV)
        else:
            cells = is_nuclear(*(channel.astype(np.int16) for channel in cv2.split(flat)))
        coverage[:] = np.count_nonzero(cells, axis=1) / side**2
    return {"focus": focus, "coverage": coverage}
