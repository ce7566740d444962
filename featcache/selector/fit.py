"""Training the selector, and testing it on patients held out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import cached_records, owner, require_sound
from featcache.selector.cvat import MarkedImage
from featcache.selector.marks import EXCLUDED, INCLUDED, UNMARKED, label_patches, meanings, read_marks, slide_of
from featcache.selector.model import Selector
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.options import Location

FOLDS = 5
MOST_PATCHES = 2000  # of a slide, evenly spaced, so that memory is bounded and no large slide outweighs the rest
_INVERSE_PENALTY = 0.1


@dataclass(frozen=True)
class MarkedSlide:
    slide_id: str
    included: int  # patches
    excluded: int
    accuracy: float  # of a model that saw none of this patient's slides


@dataclass(frozen=True, kw_only=True)
class SelectorFit:
    """A selector, and how it does on the marked patches, each scored while its patient was held out."""

    selector: Selector
    slides: tuple[MarkedSlide, ...]
    unused: dict[str, list[str]]  # marked images that gave no patch, by the reason
    folds: int
    accuracy: float
    balanced_accuracy: float
    auc: float


@dataclass(frozen=True)
class _MarkedPatches:
    record: SlideRecord
    features: NDArray[Any]
    labels: NDArray[np.int8]


def train_selector(
    feature_set: FeatureSet,
    regions: Sequence[Location],
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    leave_out: Collection[str] = (),
) -> SelectorFit:
    """Train on the patches under `regions`, whose labels `include` or `exclude` them."""
    embedding = dict(feature_set.recipe.embedding)
    if "network" not in embedding:
        raise DataError(f'set "{feature_set.name}" was imported, so extract could not apply a selector trained on it')
    images = read_marks(regions)
    marked, unused = _marked_slides(feature_set, images, meanings(images, include, exclude), leave_out)
    counts = [len(slide.labels) for slide in marked]
    features = np.concatenate([slide.features for slide in marked])
    labels = np.concatenate([slide.labels for slide in marked])
    patients = np.repeat([owner(slide.record) for slide in marked], counts)
    for value, word in ((INCLUDED, "included"), (EXCLUDED, "excluded")):
        if len(having := set(patients[labels == value])) < 2:
            raise DataError(
                f"{word} regions cover patches of {examples(having) or 'no patient'}; mark them on the slides of at "
                "least two patients, so that one can be held out"
            )
    folds = _folds(labels, patients)
    scores = np.empty(len(labels))
    for train, test in folds:
        scores[test] = _train(embedding, features[train], labels[train]).score(features[test])
    right = (scores > 0.5) == labels
    slides = tuple(
        MarkedSlide(
            slide.record.slide_id, int(slide.labels.sum()), int((slide.labels == EXCLUDED).sum()), float(part.mean())
        )
        for slide, part in zip(marked, np.split(right, np.cumsum(counts)[:-1]), strict=True)
    )
    return SelectorFit(
        selector=_train(embedding, features, labels),
        slides=slides,
        unused=unused,
        folds=len(folds),
        accuracy=float(right.mean()),
        balanced_accuracy=float(balanced_accuracy_score(labels, scores > 0.5)),
        auc=float(roc_auc_score(labels, scores)),
    )


def _marked_slides(
    feature_set: FeatureSet, images: Sequence[MarkedImage], meaning: dict[str, int], leave_out: Collection[str]
) -> tuple[list[_MarkedPatches], dict[str, list[str]]]:
    records = cached_records(feature_set, leave_out)
    by_slide: dict[str, list[MarkedImage]] = {}
    unused: dict[str, list[str]] = {}
    for image in images:
        if slide_id := slide_of(image, records):
            by_slide.setdefault(slide_id, []).append(image)
        else:
            unused.setdefault("no such slide in the cache", []).append(image.name)
    if not by_slide:
        raise DataError(
            f"no marked image ({examples((image.name for image in images), 3)}) is named after a slide of set "
            f'"{feature_set.name}" ({examples(records, 3)}); extract the marked slides, or rename the files'
        )
    require_sound(feature_set, (records[slide_id] for slide_id in by_slide))
    marked: dict[str, _MarkedPatches] = {}
    for slide_id, own in sorted(by_slide.items()):
        record = records[slide_id]
        labels = label_patches(record, feature_set.coords(slide_id), own, meaning)
        rows = np.flatnonzero(labels != UNMARKED)
        if record.fingerprint in marked or not len(rows):
            reason = "a copy of another marked slide" if len(rows) else "no region covers half of any patch"
            unused.setdefault(reason, []).append(slide_id)
            continue
        rows = rows[:: -(-len(rows) // MOST_PATCHES)]
        marked[record.fingerprint] = _MarkedPatches(record, feature_set.features(slide_id)[rows], labels[rows])
    if not marked:
        raise DataError("no region covers half of any patch; check that they were drawn on these slides, at this size")
    return list(marked.values()), unused


def _folds(labels: NDArray[np.int8], patients: NDArray[np.str_]) -> list[tuple[Any, Any]]:
    """Five folds of patients, or a fold each where five would leave some model without one of the two labels."""
    count = len(set(patients))
    folds = list(GroupKFold(min(FOLDS, count)).split(labels, groups=patients))
    if all(len(set(labels[train])) == 2 for train, _ in folds):
        return folds
    return list(GroupKFold(count).split(labels, groups=patients))


def _train(embedding: dict[str, Any], features: NDArray[Any], labels: NDArray[np.int8]) -> Selector:
    scaler = StandardScaler(copy=False)
    model = LogisticRegression(solver="newton-cg", tol=1e-6)  # forming the Hessian of wide features takes minutes
    # The penalty is set through the weight of the data, since scikit-learn's versions differ on its option.
    weight = compute_sample_weight("balanced", labels)
    model.fit(scaler.fit_transform(features.astype(np.float64)), labels, sample_weight=_INVERSE_PENALTY * weight)
    weights = model.coef_[0] / scaler.scale_
    return Selector(embedding, tuple(weights.tolist()), float(model.intercept_[0] - weights @ scaler.mean_))
