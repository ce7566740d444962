"""A slide with one dark patch, at a known place."""

import numpy as np

MPP = 0.5
PATCH = 128
PALE = (225, 170, 205)
DARK = (90, 50, 130)
MARK = (9 * PATCH, 2 * PATCH)  # x and y of the dark patch
HOSTILE = "=<img src=x onerror=alert(1)>&'\""


def marked_slide():
    """Fine stripes, which no thumbnail keeps, run along its top."""
    pixels = np.random.default_rng(1).normal(PALE, 4, (6 * PATCH, 12 * PATCH, 3)).astype(np.uint8)
    x, y = MARK
    pixels[y : y + PATCH, x : x + PATCH] -= np.subtract(PALE, DARK).astype(np.uint8)
    pixels[:8, ::2] -= 30
    return pixels
