"""Features as their leading principal components, in which distances are quick to take and less noisy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

ROWS_AT_ONCE = 10_000  # and the most that the components are fitted to


def principal_components(features: NDArray[Any], count: int, *, seed: int) -> NDArray[np.float32]:
    """Standardise (n, d) features, and return at most `count` components of each row."""
    fitted = features[np.random.default_rng(seed).permutation(len(features))[:ROWS_AT_ONCE]].astype(np.float32)
    centre = fitted.mean(0)
    spread = np.where(np.ptp(fitted, axis=0) > 0, fitted.std(0), np.float32(np.inf))
    axes = randomized_svd((fitted - centre) / spread, min(count, *fitted.shape), random_state=seed)[2]
    projection = (axes / spread).T
    blocks = (features[start : start + ROWS_AT_ONCE] for start in range(0, len(features), ROWS_AT_ONCE))
    return np.concatenate([(block.astype(np.float32) - centre) @ projection for block in blocks])
