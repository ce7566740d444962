"""Coarse selection: choosing a slide's patches by the measures that the cache holds, and putting them in order."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.mil.data.rules import PatchRules
from featcache_stats.common.arrays import Ints
from featcache_stats.common.errors import DataError
from featcache_stats.common.options import flag_name

MINIMA = {"min_focus": "focus", "min_coverage": "coverage", "min_tissue": "tissue", "min_selector": "selector"}


@dataclass(frozen=True, eq=False)
class BagSlide:
    """A slide's part in a bag: the rows of its features that were selected, in the bag's order."""

    record: SlideRecord
    rows: Ints

    @property
    def id(self) -> str:
        return self.record.slide_id


def fixed_shuffle(patches: int) -> Ints:
    """Return the order of a slide's patches in its bag, unless that is spatial."""
    return default_rng(0).permutation(patches)


def select(feature_set: FeatureSet, record: SlideRecord, rules: PatchRules, removed: Counter[str]) -> BagSlide:
    """Select a slide's patches, adding to `removed` those that each rule takes of what the earlier ones left."""
    rows = np.arange(record.patches)
    quality: dict[str, NDArray[Any]] = {}

    def measure(name: str, option: str) -> NDArray[Any]:
        if name not in record.quality:
            raise DataError(
                f'{flag_name(option)} needs the measure "{name}", which slide "{record.slide_id}" of set '
                f'"{feature_set.name}" lacks; extract the slides with it, or train without that rule (0 turns it off)'
            )
        if not quality:
            quality.update(feature_set.quality(record.slide_id))
        return quality[name][rows]

    def keep(rule: str, kept: NDArray[np.bool_]) -> None:
        nonlocal rows
        removed[rule] += int((~kept).sum())
        rows = rows[kept]

    if rules.with_pixels:
        keep("no cached pixels", np.isin(rows, _rows_with_pixels(feature_set, record)))
    for option, name in MINIMA.items():
        if least := getattr(rules, option):
            keep(f"{name} at most {least:g}", measure(name, option) > np.float32(least))
    if rules.max_pen is not None:
        keep(f"pen above {rules.max_pen:g}", measure("pen", "max_pen") <= np.float32(rules.max_pen))
    if rules.drop_edge:
        rank = measure("edge", "drop_edge").argsort(kind="stable").argsort()
        keep(f"the {100 * rules.drop_edge:g}% nearest the edge", rank >= int(round(rules.drop_edge * len(rows), 6)))
    ordered = _row_by_row(feature_set, record, rows) if rules.spatial_order else rows[fixed_shuffle(len(rows))]
    return BagSlide(record, ordered)


def _row_by_row(feature_set: FeatureSet, record: SlideRecord, rows: Ints) -> Ints:
    if "coords" not in record.shapes:
        raise DataError(f'--spatial-order needs the positions of the patches, which slide "{record.slide_id}" lacks')
    return rows[np.lexsort(feature_set.coords(record.slide_id)[rows].T)]


def _rows_with_pixels(feature_set: FeatureSet, record: SlideRecord) -> Ints:
    if not record.kept_pixels:
        raise DataError(
            f'this needs cached pixels, and slide "{record.slide_id}" of set "{feature_set.name}" has none; '
            "extract the slides with --keep-pixels"
        )
    return feature_set.pixels(record.slide_id).rows
