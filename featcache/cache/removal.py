"""Removing slides, sets and the leftovers of killed writers. Only featcache's own files go."""

from collections.abc import Collection, Sequence

from featcache.cache.claims import live_claims
from featcache.cache.folder import Folder
from featcache.cache.marker import MARKER
from featcache.cache.names import is_valid_name
from featcache.cache.ownership import ARRAYS, is_temporary, slide_contents
from featcache.cache.slide_store import SlideStore
from featcache_stats.common.errors import DataError, examples, suggestion


def _delete_own(slide: Folder, names: list[str]) -> None:
    """Delete some of a slide's own files, and the folders that this leaves empty."""
    if not names:
        return
    # The marker goes first, so that an interrupted removal leaves nothing that seems whole.
    slide.delete(*sorted(names, key=lambda name: name != MARKER))
    for array in ARRAYS:
        (slide / array).remove_if_empty()
    slide.remove_if_empty()


def _clear_slide(slide: Folder) -> int:
    """Delete the files that no marker accounts for, unless a writer is at work; return how many there were."""
    own = slide_contents(slide).own  # listed before the claims, so that none is of a writer that we do not see
    if not own or live_claims(slide):
        return 0
    finished = slide.read(MARKER) is not None
    leftovers = [name for name in own if not finished or is_temporary(name)]
    _delete_own(slide, leftovers)
    return len(leftovers)


def clear_leftovers(features: SlideStore, skip: Collection[str] = ()) -> int:
    """Delete what killed writers left in a set, except in the slides `skip`; return the number of files."""
    names = (name for name in features.folder.names() if is_valid_name(name) and name not in skip)
    return sum(_clear_slide(features.folder / name) for name in names)


def _refuse_link(folder: Folder) -> None:
    if link := folder.link_on_the_way():
        raise DataError(
            f"nothing was removed: {folder.root}/{link} is a link; delete the link yourself, or remove from the "
            "cache that it points into"
        )


def _delete_slide(features: SlideStore, slide_id: str) -> list[str]:
    """Delete a slide's own files, and list what is left of its folder by paths inside the cache."""
    folder = features.folder / slide_id
    contents = slide_contents(folder)
    _delete_own(folder, contents.own)
    features.failure_log.clear(slide_id)
    return [f"{features.name}/{slide_id}/{name}" for name in contents.others]


def _holds(features: SlideStore, slide_id: str) -> bool:
    """Say whether the set has a slide, whole or in part."""
    if not is_valid_name(slide_id):
        return False
    return bool(features.records([slide_id]) or slide_contents(features.folder / slide_id).own)


def remove_slides(sets: Sequence[SlideStore], slide_ids: Collection[str]) -> list[str]:
    """Remove slides from every set that has them, all or none. Return the users' files that were kept."""
    found: list[tuple[SlideStore, str]] = []
    for features in sets:
        failed = features.failures()
        found += [(features, slide_id) for slide_id in slide_ids if slide_id in failed or _holds(features, slide_id)]
    if unknown := sorted(set(slide_ids) - {slide_id for _, slide_id in found}):
        known = {slide_id for features in sets for slide_id in features.records()}
        raise DataError(f"nothing was removed: there is no slide {examples(unknown)}{suggestion(unknown[0], known)}")
    for features, slide_id in found:
        _refuse_link(features.folder / slide_id / MARKER)
    return [path for features, slide_id in found for path in _delete_slide(features, slide_id)]


def remove_set(features: SlideStore) -> list[str]:
    """Remove a set. Return the users' files that were kept."""
    folder = features.folder
    _refuse_link(folder / MARKER)
    for slide_id in sorted({*filter(is_valid_name, folder.names()), *features.failures()}):
        _delete_slide(features, slide_id)
    folder.delete(*filter(is_temporary, folder.files()), MARKER)
    folder.remove_if_empty()
    return sorted(f"{features.name}/{name}" for name in (*folder.files(), *folder.links()))
