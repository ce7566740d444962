"""A slide's marker: the zarr.json of its group, which holds its record and is written last."""

import json
from dataclasses import asdict, fields
from typing import Any

from featcache.cache.recipe import digest
from featcache.cache.slide import SlideRecord

MARKER = "zarr.json"
_KNOWN = {field.name for field in fields(SlideRecord)} - {"slide_id", "unknown"}
# Written only where they say something, so that amending an older slide's marker adds nothing to it.
_OMITTED = {"cutting_version": 1} | dict.fromkeys(("pen_share", "max_patches", "keep_pixels", "grid_patches", "origin"))


def group_json(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def to_marker(record: SlideRecord, recipe: str) -> dict[str, Any]:
    """Make the marker of a slide in the set whose recipe has the fingerprint `recipe`."""
    known = {name: value for name, value in asdict(record).items() if name in _KNOWN}
    stated = {name: value for name, value in known.items() if (name, value) not in _OMITTED.items()}
    attributes = {**record.unknown, **stated, "recipe": recipe}
    return group_json(attributes | {"checksum": digest(attributes)})


def from_marker(slide_id: str, stored: bytes, recipe: str) -> SlideRecord:
    """Read a marker. One that was altered, or belongs to another recipe, gives a record that names the damage."""
    try:
        attributes = json.loads(stored)["attributes"]
        if attributes.pop("checksum") != digest(attributes):
            damage = "its attributes fail their checksum"
        elif attributes.pop("recipe") != recipe:
            damage = "it was made with another recipe than its set"
        else:
            unknown = {name: attributes.pop(name) for name in attributes.keys() - _KNOWN}
            return SlideRecord(slide_id=slide_id, unknown=unknown, **attributes)
    except (ValueError, KeyError, TypeError, AttributeError):
        damage = "its attributes are unreadable"
    return SlideRecord(slide_id=slide_id, fingerprint="", damage=damage)
