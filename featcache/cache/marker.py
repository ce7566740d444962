"""A slide's marker: the zarr.json of its group, which holds its record and is written last."""

import json
from dataclasses import asdict
from typing import Any

from featcache.cache.recipe import digest
from featcache.cache.slide import SlideRecord

MARKER = "zarr.json"


def group_json(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def to_marker(record: SlideRecord, recipe: str) -> dict[str, Any]:
    """Make the marker of a slide in the set whose recipe has the fingerprint `recipe`."""
    attributes = asdict(record) | {"recipe": recipe}
    del attributes["slide_id"]  # the group's name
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
            return SlideRecord(slide_id=slide_id, **attributes)
    except (ValueError, KeyError, TypeError):
        damage = "its attributes are unreadable"
    return SlideRecord(slide_id=slide_id, fingerprint="", damage=damage)
