"""A random sample of every slide's patches, whose size does not grow with the cohort's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import Patient, slides_of
from featcache.mil.data.selection import BagSlide
from featcache.progress import progress_bar
from featcache_stats.common.arrays import Floats

MOST_PATCHES = 150_000
MOST_VALUES = 150_000_000  # 300 MB of features
FEWEST_OF_A_SLIDE = 16
READERS = 3  # slides that are held whole at a time


@dataclass(frozen=True, eq=False)
class PatchSample:
    """`patches` and `features` run slide by slide, and within a slide in the order of the cache.

    A patch has its `patient`, its `slide` as a place in `slides`, its `row` in the cache, whether its pixels are
    `cached`, and a `weight`. A patient's weights sum to 1. Patches that were added only for their pixels weigh nothing.
    """

    slides: list[BagSlide]  # with only the sampled rows
    patches: pd.DataFrame
    features: NDArray[Any]  # (n, d) float16

    def slide_means(self) -> Floats:
        weights = self.patches["weight"].to_numpy()
        by_slide = self.patches.groupby("slide").indices.values()
        return np.stack([np.average(self.features[own], axis=0, weights=weights[own]) for own in by_slide])


def sample_patches(feature_set: FeatureSet, patients: Sequence[Patient], *, seed: int) -> PatchSample:
    whole = slides_of(patients)
    width = whole[0].record.dimension
    quota = max(min(MOST_PATCHES, MOST_VALUES // width) // len(whole), FEWEST_OF_A_SLIDE)
    rng = np.random.default_rng(seed)
    slides: list[BagSlide] = []
    parts = []
    for patient in patients:
        for slide in patient.slides:
            chosen = rng.permutation(slide.rows)[:quota]
            cached = feature_set.pixels(slide.id).rows if slide.record.kept_pixels else np.empty(0, int)
            # Few patches may have pixels, and a sample could then hold none to show.
            pictured = rng.permutation(np.intersect1d(slide.rows, cached))[: quota // 8]
            rows = np.union1d(chosen, pictured)
            weight = np.isin(rows, chosen) * len(slide.rows) / len(chosen) / patient.patches
            columns = {"patient": patient.id, "slide": len(slides), "row": rows, "cached": np.isin(rows, cached)}
            parts.append(pd.DataFrame({**columns, "weight": weight}))
            slides.append(BagSlide(slide.record, slide.rows[np.isin(slide.rows, rows)]))

    starts = np.cumsum([0, *map(len, parts)])
    features = np.empty((starts[-1], width), np.float16)

    def read(place: int) -> None:
        slide = slides[place]
        features[starts[place] : starts[place + 1]] = feature_set.features(slide.id)[np.sort(slide.rows)]

    with ThreadPoolExecutor(READERS) as pool, progress_bar("Sampling", total=len(slides), unit="slide") as bar:
        for _ in pool.map(read, range(len(slides))):
            bar.update()
    return PatchSample(slides, pd.concat(parts, ignore_index=True), features)
