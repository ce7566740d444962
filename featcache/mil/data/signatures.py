"""The signatures of a set's slides, by which one scan is known under any name."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import Patient, slides_of
from featcache.mil.data.twins import Signatures, find_twins, signature
from featcache_stats.common.errors import DataError, counted, examples


class SlideSignatures:
    """The signatures of the `expected` slides are made as their features go by, which saves reading them twice."""

    def __init__(self, feature_set: FeatureSet, expected: Iterable[str] = ()) -> None:
        self._feature_set = feature_set
        self._expected = set(expected)
        self._made: dict[str, Signatures] = {}

    def offer(self, slide_id: str, features: NDArray[Any]) -> None:
        if slide_id in self._expected and slide_id not in self._made:
            self._made[slide_id] = signature(features)

    def of(self, slide_ids: Sequence[str]) -> Signatures:
        for slide_id in slide_ids:
            if slide_id not in self._made:
                self._made[slide_id] = signature(self._feature_set.features(slide_id))
        return np.stack([self._made[slide_id] for slide_id in slide_ids])


def refuse_twins(patients: Sequence[Patient], signatures: Signatures) -> None:
    """Refuse one scan under two patients, given the signatures of the patients' slides in turn."""
    slides = slides_of(patients)
    owners = [patient.id for patient in patients for _ in patient.slides]
    if groups := find_twins(signatures, owners):
        named = [" and ".join(f'"{slides[at].id}" of patient {owners[at]}' for at in group) for group in groups]
        raise DataError(
            f"{counted(len(groups), 'scan')} under several patients, by their features, would train the models that "
            f"test them: {examples((f'({group})' for group in named), 10)}; give such twins one patient, or leave "
            "one out with --exclude-slides, or, if they are different tissue, give --allow-twins"
        )
