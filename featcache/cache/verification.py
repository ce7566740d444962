"""Reading every chunk of a set, and marking the slides that are damaged or known to be wrong."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from math import prod

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.cache.wrong_colours import wrong_colours
from featcache.progress import progress_bar
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.errors import DamagedSlideError, DataError

log = logging.getLogger(__name__)

VALUES_AT_ONCE = 32 << 20  # bounds the memory of a check


def damaged_chunk(features: FeatureSet, record: SlideRecord) -> str | None:
    """Read all of a slide's arrays, a part at a time, and say what is wrong with the first that fails."""
    try:
        for array, (rows, *rest) in record.shapes.items():
            step = max(1, VALUES_AT_ONCE // prod(rest))
            for start in range(0, rows, step):
                features.read(record, array, [slice(start, start + step)])
    except DamagedSlideError as error:
        return error.damage
    return None


def _damage(features: FeatureSet, record: SlideRecord) -> str | None:
    """Check a slide afresh, so that one restored from a backup loses its mark."""
    if not record.shapes:
        return record.damage
    unmarked = replace(record, damage=None)
    return damaged_chunk(features, unmarked) or wrong_colours(features, unmarked)


def _verify_slide(features: FeatureSet, record: SlideRecord) -> str | None:
    damage = _damage(features, record)
    if damage != record.damage:
        if features.records([record.slide_id]).get(record.slide_id) != record:
            return None  # another job replaced or removed the slide as we read it
        try:
            features.amend(record, damage=damage)
        except (OSError, DataError) as error:
            log.warning("%s could not be marked in the cache: %s", record.slide_id, error)
    return damage


def verify_set(features: FeatureSet) -> dict[str, str | None]:
    """Map each slide to what is wrong with it, or to None."""
    records = features.records()
    causes = {}
    with (
        ThreadPoolExecutor(usable_cpus()) as pool,
        progress_bar(features.name, total=len(records), unit="slide") as bar,
    ):
        for slide_id, cause in zip(records, pool.map(partial(_verify_slide, features), records.values()), strict=True):
            causes[slide_id] = cause
            bar.update()
    return causes
