"""The built-in encoder, which needs neither weights nor torch."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from featcache.encoders.base import Encoder, Features, Patches, on_host
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    import torch

    from featcache.encoders import augment
else:
    torch = deferred("torch")
    augment = deferred("featcache.encoders.augment")

GRID = 4


class Colors(Encoder):
    """The mean R, G and B (0 to 255) of each cell of a 4×4 grid, row by row."""

    width = GRID * GRID * 3
    batch_size = 256

    def _run(self, patches: Patches, draws: Any = None) -> Features:
        patches = on_host(patches)
        if draws is not None:
            patches = augment.augment(torch.from_numpy(patches.copy()), draws).round_().byte().numpy()
        edges = np.arange(GRID + 1) * patches.shape[1] // GRID
        sides = np.diff(edges)
        # Summing down the rows first keeps the inner loop long and contiguous; narrow sums are the fastest.
        total = np.min_scalar_type(255 * int(sides.max()))
        bands = np.stack([patches[:, top:bottom].sum(axis=1, dtype=total) for top, bottom in pairwise(edges)], axis=1)
        cells = np.add.reduceat(bands, edges[:-1], axis=2, dtype=np.uint32)
        return (cells / np.outer(sides, sides)[..., None]).reshape(len(patches), -1).astype(np.float32)
