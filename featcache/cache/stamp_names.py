"""STAMP's name for a set's encoder. Its slide encoders accept features under no other name."""

from collections.abc import Mapping
from typing import Any

from featcache.encoders.registry import Entry, find_entry, stamp_name

# TRIDENT's names, which imported sets carry, where they are neither featcache's nor STAMP's.
_TRIDENT_TO_STAMP = {
    "uni_v1": "uni",
    "uni_v2": "uni2",
    "hoptimus0": "h-optimus-0",
    "hoptimus1": "h-optimus-1",
    "conch_v1": "conch",
    "conch_v15": "conch1_5",
}


def _entry(embedding: Mapping[str, Any]) -> Entry | None:
    return find_entry(str(embedding["encoder"]))


def stamp_extractor(embedding: Mapping[str, Any]) -> str | None:
    """Return STAMP's name for these features, if it has one."""
    if not embedding.get("imported"):
        return stamp_name(embedding)
    entry = _entry(embedding)
    if entry is None:
        return _TRIDENT_TO_STAMP.get(embedding["encoder"])
    # Files do not state their pooling, but the class token alone is half as wide as it is with the patches' mean.
    poolings = {entry.width // 2: "class"} if entry.pooling == "class+mean" else {}
    return entry.stamp.get((poolings | {entry.width: entry.pooling}).get(embedding["dimension"], ""))


def stamp_pools_otherwise(embedding: Mapping[str, Any]) -> bool:
    """Say whether STAMP knows the encoder's class token, and these features are something else."""
    entry = _entry(embedding)
    return entry is not None and "class" in entry.stamp and stamp_extractor(embedding) is None
