"""A recipe: everything that decides which patches a set holds and what their vectors are."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self


def digest(value: Any) -> str:
    """Hash JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """Describe each entry on which two parts of recipes differ, as in `mpp: 1.0 against 0.5`."""
    found = []
    for key in sorted({*ours, *theirs}):
        left = ours.get(key)
        right = theirs.get(key)
        if isinstance(left, Mapping) and isinstance(right, Mapping):
            found += [f"{key}.{inner}" for inner in differences(left, right)]
        elif json.dumps(left) != json.dumps(right):
            found.append(f"{key}: {json.dumps(left)} against {json.dumps(right)}")
    return found


@dataclass(frozen=True)
class Recipe:
    """Both parts are JSON data. Readers, devices and precisions are held equal by tests and so are in neither."""

    embedding: Mapping[str, Any]
    """What decides a vector: weights, pooling, normalisation, scale, patch size, resampling and colour handling."""

    sampling: Mapping[str, Any]
    """What decides which patches there are."""

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {"embedding": dict(self.embedding), "sampling": dict(self.sampling)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(embedding=stored["embedding"], sampling=stored["sampling"])
