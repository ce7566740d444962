"""Whether a bag's features lie among those of the development cohort, judged by aggregates that hold no patient."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import stdtrit

from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import Patient
from featcache.mil.data.signatures import SlideSignatures
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.common.errors import DataError

FALSE_ALARMS = 0.03  # the share of new patients like the cohort's own that is called unfamiliar

# Models store what these give, so a change to the first changes their format.
_SAMPLE = 64  # patches of a bag
_PATCH_AXES = 32
_MEAN_AXES = 20
_PATIENTS_AN_AXIS = 4  # with more axes than this allows, they would span single patients' features
_FITTED_ROWS = 6000
_FOLDS = 5

Rows = NDArray[np.floating[Any]]


def sampled_rows(patches: int) -> Ints:
    """Choose the rows of a bag that stand for it."""
    return np.linspace(0, patches - 1, min(patches, _SAMPLE)).round().astype(np.int64)


class BagSampler(SlideSignatures):
    """Also keeps the `sampled_rows` of these patients' bags as their features go by."""

    def __init__(self, feature_set: FeatureSet, patients: Iterable[Patient], expected: Iterable[str] = ()) -> None:
        super().__init__(feature_set, expected)
        self._rows: dict[str, Ints] = {}
        self._samples: dict[str, Rows] = {}
        for patient in patients:
            places = sampled_rows(patient.patches)
            for slide in patient.slides:
                self._rows[slide.id] = np.sort(slide.rows)[places[(places >= 0) & (places < len(slide.rows))]]
                places = places - len(slide.rows)

    def offer(self, slide_id: str, features: NDArray[Any]) -> None:
        super().offer(slide_id, features)
        if slide_id in self._rows:
            self._samples[slide_id] = features[self._rows[slide_id]]

    def sample(self, patient: Patient) -> Rows:
        for slide in patient.slides:
            if slide.id not in self._samples:
                self.offer(slide.id, self._feature_set.features(slide.id))
        return np.concatenate([self._samples[slide.id] for slide in patient.slides])


@dataclass(frozen=True, eq=False)
class _Ellipsoid:
    """Probabilistic PCA: a variance along each leading axis, and a last one for all other directions."""

    centre: Rows  # (d,)
    axes: Rows  # (d, k)
    variances: Rows  # (k + 1,)

    @classmethod
    def fit(cls, rows: Rows, count: int) -> Self:
        centre = rows.mean(0)
        centred = rows - centre
        # No row outweighs a typical one, so that an outlier neither widens the ellipsoid nor becomes an axis.
        lengths = np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-20)
        centred *= np.minimum(1, np.median(lengths) / lengths)
        width = rows.shape[1]
        count = min(count, width // 2, len(rows) // 2)
        basis = np.random.default_rng(0).standard_normal((width, min(count + 12, width)), np.float32)
        for _ in range(3):  # subspace iteration, since a whole decomposition of wide features takes seconds
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
        projected = (centred @ basis).astype(float)
        variances, rotation = np.linalg.eigh(projected.T @ projected / len(rows))
        leading = variances[::-1][:count]
        total = float(np.square(centred).sum(1).mean())
        rest = (total - leading.sum()) / (width - count)
        axes = (basis @ rotation[:, ::-1][:, :count]).astype(np.float32)
        return cls(centre, axes, np.maximum(np.r_[leading, rest], 1e-4 * total / width + 1e-20))

    def log_distances(self, rows: Rows) -> Floats:
        """The logarithm of each row's squared Mahalanobis distance."""
        centred = rows - self.centre
        along = centred @ self.axes
        across = np.square(centred - along @ self.axes.T).sum(1, dtype=float)
        return np.asarray(np.log(np.square(along) @ (1 / self.variances[:-1]) + across / self.variances[-1] + 1e-12))


def _fit_ellipsoids(samples: Sequence[Rows], patients: int) -> tuple[_Ellipsoid, _Ellipsoid]:
    """One for patches and one for the means of bags, with the axes that a cohort of `patients` allows."""
    allowed = patients // _PATIENTS_AN_AXIS
    share = max(1, _FITTED_ROWS // len(samples))
    patches = np.concatenate([sample[:: -(-len(sample) // share)] for sample in samples], dtype=np.float32)
    means = np.stack([sample.mean(0, np.float32) for sample in samples])
    return _Ellipsoid.fit(patches, min(_PATCH_AXES, allowed)), _Ellipsoid.fit(means, min(_MEAN_AXES, allowed))


def _measures(patches: _Ellipsoid, means: _Ellipsoid, samples: Iterable[Rows]) -> Floats:
    """(bags, 2): how far a bag's patches lie, and how far their mean does."""
    bags = (sample.astype(np.float32) for sample in samples)
    return np.array([(patches.log_distances(bag).mean(), means.log_distances(bag.mean(0)[None])[0]) for bag in bags])


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A bag is unfamiliar when the weighted sum of its two measures passes the `limit`."""

    patches: _Ellipsoid
    means: _Ellipsoid
    weights: Floats
    limit: float

    @classmethod
    def fit(cls, samples: Sequence[Rows]) -> Self:
        """Set the limit by cross-validation, since a patient lies nearer to an ellipsoid that was fitted to them."""
        count = len(samples)
        folds = np.random.default_rng(0).permutation(count) % _FOLDS
        parts = []
        for fold in np.unique(folds):
            ellipsoids = _fit_ellipsoids([samples[row] for row in np.flatnonzero(folds != fold)], count)
            parts.append(_measures(*ellipsoids, (samples[row] for row in np.flatnonzero(folds == fold))))
        held_out = np.concatenate(parts)
        weights = 1 / np.maximum(held_out.std(0), 1e-6)
        distances = np.sort(held_out @ weights)
        conformal = distances[min(count, math.ceil((count + 1) * (1 - FALSE_ALARMS))) - 1]
        # Few patients have no such order statistic, and then Student's prediction limit is the higher.
        margin = stdtrit(count - 1, 1 - FALSE_ALARMS) * math.sqrt(1 + 1 / count)
        limit = max(conformal, distances.mean() + margin * distances.std(ddof=1))
        return cls(*_fit_ellipsoids(samples, count), weights, math.ceil(100 * limit + 0.5) / 100)

    def unfamiliar(self, samples: Iterable[Rows]) -> Flags:
        """Judge bags by their `sampled_rows`."""
        return _measures(self.patches, self.means, samples) @ self.weights > self.limit

    def to_bytes(self, run_id: str) -> bytes:
        tensors = {"weights": self.weights}
        for part in ("patches", "means"):
            tensors |= {f"{part}.{name}": array for name, array in vars(getattr(self, part)).items()}
        about = json.dumps({"fit": run_id, "limit": self.limit})
        return save({name: np.ascontiguousarray(array) for name, array in tensors.items()}, {"featcache": about})

    @classmethod
    def read(cls, path: Path, run_id: str) -> Self | None:
        """Give None for a run that was trained before such files were written."""
        if not path.is_file():
            return None
        try:
            with safe_open(path, "np") as file:
                about = json.loads((file.metadata() or {})["featcache"])
                patches, means = (
                    _Ellipsoid(*(file.get_tensor(f"{part}.{name}") for name in ("centre", "axes", "variances")))
                    for part in ("patches", "means")
                )
                return (
                    cls(patches, means, file.get_tensor("weights"), about["limit"]) if about["fit"] == run_id else None
                )
        except (SafetensorError, KeyError, ValueError):
            raise DataError(
                f"{path} is damaged; copy it again, or delete it and give the same fit-mil command"
            ) from None
