"""Whether a bag's features lie among those of the development cohort, judged by aggregates that hold no patient."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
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
from featcache.mil.runs.ellipsoids import Ellipsoids, Rows, shared_clusters
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.common.errors import DataError

FALSE_ALARMS = 0.04  # at most, the share of new patients like the cohort's own that is called unfamiliar

_SAMPLE = 64  # patches of a bag; stored limits depend on it
_AXES = 20
_CLUSTERS = 24
_PATIENTS_A_CLUSTER = 8
_PATIENTS_AN_AXIS = 4  # with more axes than this allows, they would span single patients' features
_FITTED_ROWS = 12_000
_FITTED_VALUES = 6_000_000
_FEW_PATIENTS = 100
_STEADY_SPREAD = 60  # patients; fewer say so little of their own spread that a smaller share is aimed at
_FOLDS = 5
_BAGS_AT_ONCE = 32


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


def _fit_ellipsoids(samples: Sequence[Rows], means: Rows, patients: int) -> tuple[Ellipsoids, Ellipsoids]:
    """Fit those of patches and the one of bags' `means`, with the detail that a cohort of `patients` allows."""
    axes = min(_AXES, patients // _PATIENTS_AN_AXIS)
    share = max(1, min(_FITTED_ROWS, _FITTED_VALUES // samples[0].shape[1]) // len(samples))
    taken = [sample[:: -(-len(sample) // share)] for sample in samples]
    patches = np.concatenate(taken, dtype=np.float32)
    owners = np.repeat(np.arange(len(taken)), list(map(len, taken)))
    clusters = shared_clusters(patches, owners, min(_CLUSTERS, patients // _PATIENTS_A_CLUSTER), axes)
    return Ellipsoids.fit(clusters, axes), Ellipsoids.fit([means], axes)


def _measures(patches: Ellipsoids, means: Ellipsoids, samples: Iterable[Rows]) -> Floats:
    """(bags, 2): how far a bag's patches lie, and how far their mean does."""
    parts = []
    remaining = iter(samples)
    while bags := [sample.astype(np.float32) for sample in islice(remaining, _BAGS_AT_ONCE)]:
        sizes = np.array(list(map(len, bags)))
        totals = np.add.reduceat(patches.remoteness(np.concatenate(bags)), sizes.cumsum() - sizes)
        parts.append(np.column_stack([totals / sizes, means.remoteness(np.stack([bag.mean(0) for bag in bags]))]))
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A bag is unfamiliar when the weighted sum of its two measures passes the `limit`."""

    patches: Ellipsoids
    means: Ellipsoids
    weights: Floats
    limit: float

    @classmethod
    def fit(cls, samples: Sequence[Rows]) -> Self:
        """Set the limit by cross-validation, since a patient lies nearer to an ellipsoid that was fitted to them."""
        count = len(samples)
        folds = np.random.default_rng(0).permutation(count) % _FOLDS
        means = np.stack([sample.mean(0, np.float32) for sample in samples])
        parts = []
        for fold in np.unique(folds):
            fitted = folds != fold
            ellipsoids = _fit_ellipsoids(list(compress(samples, fitted)), means[fitted], count)
            parts.append(_measures(*ellipsoids, compress(samples, ~fitted)))
        held_out = np.concatenate(parts)
        weights = 1 / np.maximum(held_out.std(0), 1e-6)
        distances = np.sort(held_out @ weights)
        limit = distances[min(count, math.ceil((count + 1) * (1 - FALSE_ALARMS))) - 1]
        if count < _FEW_PATIENTS:  # that order statistic is then unsteady, so Student's prediction limit backs it
            share = FALSE_ALARMS * min(1, count / _STEADY_SPREAD)
            margin = stdtrit(count - 1, 1 - share) * math.sqrt(1 + 1 / count)
            limit = max(limit, distances.mean() + margin * distances.std(ddof=1))
        return cls(*_fit_ellipsoids(samples, means, count), weights, math.ceil(100 * limit + 0.5) / 100)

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
                    Ellipsoids(*(file.get_tensor(f"{part}.{name}") for name in ("centres", "axes", "variances")))
                    for part in ("patches", "means")
                )
                return (
                    cls(patches, means, file.get_tensor("weights"), about["limit"]) if about["fit"] == run_id else None
                )
        except (SafetensorError, KeyError, ValueError):
            raise DataError(
                f"{path} is damaged; copy it again, or delete it and give the same fit-mil command"
            ) from None
