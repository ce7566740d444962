"""The positions of a bag's patches, as a head gets them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree


def grid_step(coords: NDArray[Any]) -> float:
    """Take the usual distance between neighbours for a patch's side, where nothing states it."""
    distinct = np.unique(coords, axis=0)
    return float(np.median(KDTree(distinct).query(distinct, k=2, p=np.inf)[0][:, 1])) if len(distinct) > 1 else 1.0


def side_by_side_coords(slides: Iterable[NDArray[Any]]) -> NDArray[np.float32]:
    """Lay the (n, 2) positions of a bag's slides, in patch sides, from left to right with an empty column between."""
    parts = []
    left = 0.0
    for coords in slides:
        parts.append(coords - coords.min(0) + (left, 0))
        left = parts[-1][:, 0].max() + 2
    return np.concatenate(parts).astype(np.float32)
