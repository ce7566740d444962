"""The quality measures that are taken from a patch's own pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.slides.reader import Pixels

# Hue from blue to purple, as nuclei take in haematoxylin and in Romanowsky stains, and too saturated to be background.
NUCLEAR_HSV = (107, 50, 0), (150, 255, 255)
COVERAGE_STEP = 4  # every fourth pixel each way gives a share to within about 0.01


def measure(patches: Pixels) -> dict[str, NDArray[np.float32]]:
    """Return `focus`, the variance of the Laplacian of the grey patch, and `coverage`, the share that is nuclear."""
    focus, coverage = np.empty((2, len(patches)), np.float32)
    for index, patch in enumerate(patches):
        laplacian = cv2.Laplacian(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), cv2.CV_16S)
        focus[index] = cv2.meanStdDev(laplacian)[1].item() ** 2
        side = max(1, len(patch) // COVERAGE_STEP)
        sample = cv2.resize(patch, (side, side), interpolation=cv2.INTER_NEAREST)
        coverage[index] = cv2.countNonZero(cv2.inRange(cv2.cvtColor(sample, cv2.COLOR_RGB2HSV), *NUCLEAR_HSV)) / side**2
    return {"focus": focus, "coverage": coverage}
