"""Reading the patients' features from the cache, within a budget of memory."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from featcache.cache.store import FeatureSet
from featcache.mil.data.bags import Bags, FileBags, MemoryBags
from featcache.mil.data.cohort import Patient
from featcache.mil.data.selection import Slide
from featcache.progress import progress_bar

log = logging.getLogger(__name__)

READERS = 4  # slides that are read, and held, at a time


def _vectors(feature_set: FeatureSet, slides: Sequence[Slide], views: int) -> Iterator[NDArray[Any]]:
    """Yield each slide's selected vectors, with a patch's views after its plain one."""

    def read(slide: Slide) -> NDArray[Any]:
        plain = feature_set.features(slide.id)[slide.rows]
        if views == 1:
            return plain
        augmented = feature_set.views(slide.id)[slide.rows, : views - 1]
        return np.concatenate([plain[:, None], augmented], axis=1).reshape(-1, plain.shape[1])

    with ThreadPoolExecutor(READERS) as pool, progress_bar("Reading", total=len(slides), unit="slide") as bar:
        for first in range(0, len(slides), READERS):
            for vectors in pool.map(read, slides[first : first + READERS]):
                yield vectors
                bar.update()


def _width(feature_set: FeatureSet, patients: Sequence[Patient]) -> int:
    return feature_set.record(patients[0].slides[0].id).dimension


def _means(feature_set: FeatureSet, patients: Sequence[Patient], device: torch.device) -> Bags:
    slides = _vectors(feature_set, [slide for patient in patients for slide in patient.slides], 1)
    means = torch.zeros(len(patients), _width(feature_set, patients))
    for mean, patient in zip(means, patients, strict=True):
        for vectors in islice(slides, len(patient.slides)):
            mean += torch.from_numpy(vectors).sum(0, dtype=torch.float32) / patient.patches
    return MemoryBags(means, [1] * len(patients), device)


@contextmanager
def cached_bags(
    feature_set: FeatureSet,
    patients: Sequence[Patient],
    device: torch.device,
    *,
    memory: float,
    scratch: Path,
    only_means: bool = False,
    views: int = 0,
) -> Iterator[Bags]:
    """Read the bags, with that many augmented `views`. Past `memory` GB they go to a nameless file in `scratch`."""
    if only_means:
        yield _means(feature_set, patients, device)
        return
    sizes, slides = [patient.patches for patient in patients], [slide for each in patients for slide in each.slides]
    views += 1
    shape = (sum(sizes) * views, _width(feature_set, patients))
    gigabytes = 2 * shape[0] * shape[1] / 1e9
    if gigabytes <= memory:
        values, filled = np.empty(shape, np.float16), 0
        for vectors in _vectors(feature_set, slides, views):
            values[filled : filled + len(vectors)] = vectors
            filled += len(vectors)
        yield MemoryBags(torch.from_numpy(values), sizes, device, views)
        return
    log.info("The features take %.3g GB, more than --memory %g, so they are streamed from disk", gigabytes, memory)
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for vectors in _vectors(feature_set, slides, views):
            file.write(vectors.data)
        file.flush()
        yield FileBags(file, sizes, shape[1], device, views)
