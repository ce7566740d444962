"""Verifying a cache and removing things from it."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from math import prod

from featcache.cache.api import Damage, Removal, RemoveOptions, Verification
from featcache.cache.claims import PREFIX, live_claims
from featcache.cache.folder import Folder
from featcache.cache.marker import MARKER
from featcache.cache.options import CacheOptions
from featcache.cache.slide import SlideRecord
from featcache.cache.store import Cache, FeatureSet, is_valid_name
from featcache.progress import progress_bar
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.errors import DamagedSlideError, DataError, examples, suggestion

logger = logging.getLogger(__name__)

VALUES_AT_ONCE = 32 << 20  # bounds the memory of a check


def _damage(features: FeatureSet, record: SlideRecord) -> str | None:
    """Read every chunk afresh, so that a slide restored from a backup loses its mark."""
    if not record.shapes:
        return record.damage
    try:
        for array, (rows, *rest) in record.shapes.items():
            step = max(1, VALUES_AT_ONCE // prod(rest))
            for start in range(0, rows, step):
                features.read(replace(record, damage=None), array, [slice(start, start + step)])
    except DamagedSlideError as error:
        return error.damage
    return None


def _verify_slide(features: FeatureSet, record: SlideRecord) -> str | None:
    damage = _damage(features, record)
    if damage != record.damage:
        if features.records([record.slide_id]).get(record.slide_id) != record:
            return None  # another job replaced or removed the slide as we read it
        try:
            features.amend(record, damage=damage)
        except OSError as error:
            logger.warning("%s could not be marked in the cache: %s", record.slide_id, error.strerror)
    return damage


def verify_cache(options: CacheOptions) -> Verification:
    checked, damaged = 0, []
    for features in Cache(options.cache).sets(options.features):
        records = features.records()
        checked += len(records)
        with (
            ThreadPoolExecutor(usable_cpus()) as pool,
            progress_bar(features.name, total=len(records), unit="slide") as bar,
        ):
            causes = pool.map(partial(_verify_slide, features), records.values())
            for slide_id, cause in zip(records, causes, strict=True):
                bar.update()
                if cause:
                    damaged.append(Damage(features.name, slide_id, cause))
    return Verification(checked, tuple(damaged))


def _clear_slide(slide: Folder) -> int:
    """Delete the files that no marker accounts for, unless a writer is at work; return how many there were."""
    files = slide.files()  # listed before the claims, so that none is of a writer that we do not see
    if live_claims(slide):
        return 0
    finished = slide.read(MARKER) is not None
    leftovers = [name for name in files if not finished or name.startswith(PREFIX) or name.endswith(".partial")]
    slide.delete(*leftovers)
    slide.prune()
    return len(leftovers)


def clear_leftovers(features: FeatureSet, skip: Collection[str] = ()) -> int:
    """Delete what killed writers left in a set, except in the slides `skip`; return the number of files."""
    names = (name for name in features.folder.names() if is_valid_name(name) and name not in skip)
    return sum(_clear_slide(features.folder / name) for name in names)


def _delete_tree(folder: Folder) -> None:
    folder.delete(MARKER)  # first, so that an interrupted removal leaves nothing that seems whole
    folder.delete(*folder.files())
    folder.prune()


def _remove_slides(sets: list[FeatureSet], slide_ids: set[str]) -> int:
    held = [{*features.folder.names(), *features.failures()} - {MARKER} for features in sets]
    known = set().union(*held)
    if unknown := sorted(slide_ids - known):
        raise DataError(f"nothing was removed: there is no slide {examples(unknown)}{suggestion(unknown[0], known)}")
    for features, ids in zip(sets, held, strict=True):
        for slide_id in slide_ids & ids:
            _delete_tree(features.folder / slide_id)
            features.clear_failure(slide_id)
    return len(slide_ids)


def remove_from_cache(options: RemoveOptions) -> Removal:
    sets = Cache(options.cache).sets(options.features)
    if options.leftovers:
        return Removal(sets=(), slides=0, leftovers=sum(map(clear_leftovers, sets)))
    if options.slide:
        return Removal(sets=(), slides=_remove_slides(sets, set(options.slide)), leftovers=0)
    (features,) = sets
    slides = len(features.records())
    _remove_slides(sets, {*filter(is_valid_name, features.folder.names()), *features.failures()})
    _delete_tree(features.folder)
    return Removal(sets=(features.name,), slides=slides, leftovers=0)
