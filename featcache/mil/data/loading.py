"""Reading the patients' features from the cache, within a budget of memory."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from featcache.cache.store import FeatureSet
from featcache.mil.data.bags import Bags, FileBags, MemoryBags
from featcache.mil.data.cohort import Patient, slides_of
from featcache.mil.data.positions import grid_step, side_by_side_coords
from featcache.mil.data.selection import BagSlide
from featcache.progress import progress_bar
from featcache_stats.common.files import naming
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

READERS = 4  # slides that are read, and held, at a time
FEW_VALUES = 2**25  # so many are converted to float32 once, and not by every model that reads them


@dataclass(frozen=True)
class BagReader:
    """Reads the bags of these patients. `on_read` is shown each slide's id and all of its features."""

    feature_set: FeatureSet
    patients: Sequence[Patient]
    device: torch.device
    on_read: Callable[[str, NDArray[Any]], None] = lambda slide_id, features: None

    @property
    def _width(self) -> int:
        return self.patients[0].slides[0].record.dimension

    @property
    def values(self) -> int:
        return self._width * sum(patient.patches for patient in self.patients)

    def _vectors(self, views: int) -> Iterator[NDArray[Any]]:
        """Yield each slide's selected vectors, with that many augmented views after each patch's plain one."""

        def read(slide: BagSlide) -> NDArray[Any]:
            features = self.feature_set.features(slide.id)
            self.on_read(slide.id, features)
            if not views:
                return features[slide.rows]
            augmented = self.feature_set.views(slide.id)[slide.rows, :views]
            return np.concatenate([features[slide.rows, None], augmented], axis=1).reshape(-1, features.shape[1])

        slides = slides_of(self.patients)
        with ThreadPoolExecutor(READERS) as pool, progress_bar("Reading", total=len(slides), unit="slide") as bar:
            for first in range(0, len(slides), READERS):
                for vectors in pool.map(read, slides[first : first + READERS]):
                    yield vectors
                    bar.update()

    def means(self) -> Bags:
        """Read each bag as one patch, its mean."""
        slides = self._vectors(0)
        means = torch.zeros(len(self.patients), self._width)
        for mean, patient in zip(means, self.patients, strict=True):
            for vectors in islice(slides, len(patient.slides)):
                for rows in torch.from_numpy(vectors).split(512):  # whole, the float32 copy takes longer than the sum
                    mean += rows.sum(0, dtype=torch.float32) / patient.patches
        return MemoryBags(means, [1] * len(self.patients), self.device)

    @contextmanager
    def patches(self, *, views: int, memory: float, scratch: Path) -> Iterator[Bags]:
        """Read the bags, with that many augmented `views`. Past `memory` GB they go to a nameless file in `scratch`."""
        sizes = [patient.patches for patient in self.patients]
        shape = (sum(sizes) * (views + 1), self._width)
        gigabytes = 2 * shape[0] * shape[1] / 1e9
        if gigabytes <= memory:
            values = np.empty(shape, np.float16)
            filled = 0
            for vectors in self._vectors(views):
                values[filled : filled + len(vectors)] = vectors
                filled += len(vectors)
            held = torch.from_numpy(values)
            yield MemoryBags(held.float() if values.size <= FEW_VALUES else held, sizes, self.device, views + 1)
            return
        log.info(
            spelled("The features take %.3g GB, more than --memory %g, so they are streamed from disk"),
            gigabytes,
            memory,
        )
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=scratch) as file:
            with naming(scratch):
                for vectors in self._vectors(views):
                    file.write(vectors.data)
                file.flush()
            yield FileBags(file, sizes, shape[1], self.device, views + 1)

    def coords(self) -> NDArray[np.float32]:
        """Read the position of every patch of the bags in turn, in patch sides."""

        def read(slide: BagSlide) -> NDArray[Any]:
            coords = self.feature_set.coords(slide.id)
            return coords[slide.rows] / (slide.record.footprint or grid_step(coords))

        return np.concatenate([side_by_side_coords(map(read, patient.slides)) for patient in self.patients])
