"""A cloud of feature vectors as a few ellipsoids, each shaped by many patients: a mixture of probabilistic PCAs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featcache_stats.common.arrays import Floats, Ints

Rows = NDArray[np.floating[Any]]

_CLUSTERING_AXES = 32
_CLUSTERING_STEPS = 10
_ROWS_AN_AXIS = 4
_LARGEST_SHARE = 0.25  # that one patient may have of a cluster


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """Each of c ellipsoids has a variance along each of its k axes, and a last one for all other directions."""

    centres: Rows  # (c, d)
    axes: Rows  # (d, c, k)
    variances: Floats  # (c, k + 1)

    @classmethod
    def fit(cls, clusters: Sequence[Rows], axes: int) -> Self:
        count = min(axes, clusters[0].shape[1] // 2, min(map(len, clusters)) // 2)
        centres, directions, variances = zip(*(_principal_axes(rows, count) for rows in clusters), strict=True)
        return cls(np.stack(centres), np.stack(directions, axis=1), np.stack(variances))

    def remoteness(self, rows: Rows) -> Floats:
        """The logarithm of each row's squared Mahalanobis distance, plus that of the ellipsoid's size, at its least."""
        width, count, axes = self.axes.shape
        # Measured from a point of the cloud, so that squares of large features do not cancel.
        centres = self.centres - self.centres[0]
        rows = rows - self.centres[0]
        projected = (rows @ self.axes.reshape(width, count * axes)).reshape(len(rows), count, axes)
        along = np.square(projected - np.einsum("cd,dck->ck", centres, self.axes))
        whole = _squared_lengths(rows) - 2 * (rows @ centres.T) + np.square(centres).sum(1)
        across = np.maximum(whole - along.sum(2), 0)
        distances = (along / self.variances[:, :-1]).sum(2) + across / self.variances[:, -1]
        log_sizes = np.log(self.variances) @ np.r_[np.ones(axes), width - axes] / width
        return np.asarray((np.log(distances + 1e-6) + log_sizes).min(1))


def shared_clusters(rows: Rows, owners: Ints, count: int, axes: int) -> list[Rows]:
    """Divide rows by k-means, without the clusters that are too small for `axes` or would describe a patient."""
    if count < 2:
        return [rows]
    centre, directions, _ = _principal_axes(rows, min(_CLUSTERING_AXES, rows.shape[1] - 1, len(rows) // 2))
    points = (rows - centre) @ directions
    centres = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    for _ in range(_CLUSTERING_STEPS):  # SciPy's k-means warns of empty clusters, which do no harm here
        labels = (np.square(centres).sum(1) - points @ (2 * centres.T)).argmin(1)
        members = np.eye(count, dtype=np.float32)[labels]
        centres = members.T @ points / np.maximum(members.sum(0), 1)[:, None]
    clusters = []
    for label in np.unique(labels):
        sizes = np.unique(owners[labels == label], return_counts=True)[1]
        if len(sizes) >= axes and sizes.sum() >= _ROWS_AN_AXIS * axes and sizes.max() <= _LARGEST_SHARE * sizes.sum():
            clusters.append(rows[labels == label])
    return clusters if 2 * sum(map(len, clusters)) > len(rows) else [rows]


def _squared_lengths(rows: Rows) -> Rows:
    """Give (n, 1), without a temporary as large as the rows."""
    return np.asarray(np.einsum("nd,nd->n", rows, rows))[:, None]


def _principal_axes(rows: Rows, count: int) -> tuple[Rows, Rows, Floats]:
    """Give the centre, the (d, count) axes, and their variances with that of any other direction."""
    centre = rows.mean(0)
    centred = rows - centre
    # No row outweighs most others, so that an outlier neither widens the ellipsoid nor becomes an axis.
    lengths = np.maximum(np.sqrt(_squared_lengths(centred)), 1e-20)
    capped = np.minimum(lengths, np.quantile(lengths, 0.75))
    centred *= capped / lengths
    width = rows.shape[1]
    basis = centred.T @ np.random.default_rng(0).standard_normal((len(rows), min(count + 10, width)), np.float32)
    # A randomised decomposition, since a whole one of wide features takes seconds.
    basis = np.linalg.qr(centred.T @ (centred @ np.linalg.qr(basis)[0]))[0]
    projected = (centred @ basis).astype(float)
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(rows))
    leading = variances[::-1][:count]
    total = float(np.square(capped).mean())
    rest = (total - leading.sum()) / (width - count)
    axes = (basis @ rotation[:, ::-1][:, :count]).astype(np.float32)
    return centre, axes, np.maximum(np.r_[leading, rest], 1e-4 * total / width + 1e-20)
