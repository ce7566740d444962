"""Which files in a cache are featcache's own, and so may be replaced or deleted.

A writer may be killed before it leaves any record, so the proof is a file's exact place and name, and for zarr's
metadata its content. Everything else is a user's: a note, a slide, an array of their own, a link.
"""

import json
import re
from dataclasses import dataclass

from featcache.cache.folder import Folder
from featcache.cache.marker import MARKER
from featcache_stats.common.files import PARTIAL_NAME

ARRAYS = ("features", "coords", "quality", "views", "thumbnail", "mask", "pixels", "pixel_index")
CLAIM_PREFIX = ".writer-"

_TEMPORARY = rf"{re.escape(CLAIM_PREFIX)}[0-9a-f]+|(?:\w+/(?:c[.0-9]*)?)?{PARTIAL_NAME.pattern}"
_ARRAY_FILE = rf"(?:{'|'.join(ARRAYS)})/(?:c(?:\.[0-9]+)+|zarr\.json)"
_OWN_ATTRIBUTES = (b'"fingerprint"', b'"recipe"', b'"checksum"', b'"shapes"', b'"format_version"')


@dataclass(frozen=True)
class SlideContents:
    """What a slide's folder holds, by relative names."""

    own: list[str]
    others: list[str]
    obstacle: str | None  # why no slide can be written here without harm


def is_temporary(name: str) -> bool:
    """Say whether a file is a claim, or one that was being written."""
    return re.fullmatch(_TEMPORARY, name) is not None


def has_own_attributes(marker: bytes) -> bool:
    """Say whether a group's metadata is that of a set or a slide. Damage to some of it does not change the answer."""
    return sum(attribute in marker for attribute in _OWN_ATTRIBUTES) >= 2


def is_zarr_node(metadata: bytes) -> bool:
    try:
        return "node_type" in json.loads(metadata)
    except (ValueError, TypeError):
        return False


def _foreign_arrays(slide: Folder, files: list[str]) -> set[str]:
    """Find the arrays that have one of our names and another writer: ours have checksums and flat chunk names."""
    names = [name for name in ARRAYS if f"{name}/{MARKER}" in files]
    found = zip(names, slide.read_all([f"{name}/{MARKER}" for name in names]), strict=True)
    return {
        name
        for name, metadata in found
        if metadata and is_zarr_node(metadata) and not (b"crc32c" in metadata and b'"."' in metadata)
    }


def slide_contents(slide: Folder) -> SlideContents:
    """Sort the files of a slide's folder into featcache's and others'. No link is followed."""
    if link := slide.link_on_the_way():
        return SlideContents([], [], f"{link} in the cache is a link, through which featcache changes nothing")
    if slide.is_file():
        return SlideContents([], [], "a file that featcache did not write has its name in the cache")
    files = list(slide.files())
    links = slide.links()
    marker = slide.read(MARKER) if MARKER in files else None
    finished = marker is not None and has_own_attributes(marker)
    foreign_arrays = set() if finished else _foreign_arrays(slide, files)
    array_files = [
        name for name in files if re.fullmatch(_ARRAY_FILE, name) and name.partition("/")[0] not in foreign_arrays
    ]
    own = [*array_files, *filter(is_temporary, files)]
    if marker is not None and (finished or array_files or not marker):  # a power cut can leave it empty
        own.append(MARKER)
    others = sorted({*files, *links} - set(own))
    in_the_way = [name for name in others if name in (MARKER, *ARRAYS) or re.fullmatch(_ARRAY_FILE, name)]
    obstacle = f'its folder in the cache holds "{in_the_way[0]}", which featcache did not write' if in_the_way else None
    return SlideContents(own, others, obstacle)
