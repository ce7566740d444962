"""The order in which `--max-patches` takes a slide's patches. Any first N of it are spread evenly over the tissue.

The patches are lined up along a Hilbert curve, which keeps neighbours together, and the line is then sampled by the
golden ratio, which leaves gaps of nearly one length whatever N is. Changing this order changes which patches a
partial slide holds, so it needs a new cutting version.
"""

import numpy as np
from numpy.typing import NDArray

_GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio: whole numbers give the same order on every machine


def sample_rows(coords: NDArray[np.int32], footprint: float, limit: int | None) -> NDArray[np.intp]:
    """Choose at most `limit` rows of the (n, 2) corners of patches, in ascending order."""
    if limit is None or limit >= len(coords):
        return np.arange(len(coords))
    return np.sort(_in_sampling_order(coords, footprint)[:limit])


def _in_sampling_order(coords: NDArray[np.int32], footprint: float) -> NDArray[np.intp]:
    cells = ((coords - coords.min(axis=0)) // footprint).astype(np.int64)
    along_curve = np.argsort(_hilbert_distance(cells), kind="stable")
    priorities = np.arange(1, len(coords) + 1) * _GOLDEN % 2**32
    return along_curve[np.argsort(priorities)]


def _hilbert_distance(cells: NDArray[np.int64]) -> NDArray[np.int64]:
    """How far along the Hilbert curve each (column, row) lies."""
    distance = np.zeros(len(cells), np.int64)
    for bit in reversed(range(int(cells.max()).bit_length())):
        side = 1 << bit
        right, lower = (cells >> bit).T
        distance += side**2 * ((3 * right) ^ lower)
        # Move into the quadrant, turned so that the curve runs through it as it does through the whole.
        cells = cells % side
        cells = np.where((right > lower)[:, None], side - 1 - cells, cells)
        cells = np.where((lower == 0)[:, None], cells[:, ::-1], cells)
    return distance
