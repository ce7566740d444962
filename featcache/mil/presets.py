"""The defaults of each head, and the papers' recipes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from featcache.mil.schedule import Schedule

HEAD_DEFAULTS: dict[str, dict[str, Any]] = {
    "mean": {"patches": None, "validation_patches": None},
    "linear": {"patches": None, "validation_patches": None},
}


def schedules_for(head: str, *, settings: Mapping[str, Any]) -> list[Schedule]:
    return [replace(Schedule(**HEAD_DEFAULTS.get(head, {})), **settings)]
