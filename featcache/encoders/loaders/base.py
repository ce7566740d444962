"""What a loader is. Its module imports torch only when it builds, so that a rerun needs none."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.encoders.spec import EncoderSpec

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class ModelFolder:
    """A folder with its config, and what the registry or the user adds to that."""

    path: Path
    name: str
    config: dict[str, Any]
    architecture: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Loader:
    """A library's way to an encoder.

    Attributes
    ----------
    build
        From a spec and a patch size to the backbone, with timm's method names, and the side of the images it takes.
    config_key
        The entry by which its config.json is known, if it has folders.
    describe
        From a folder to the spec's `network`, and whichever other fields the folder states.
    """

    build: Callable[[EncoderSpec, int], tuple[nn.Module, int]]
    config_key: str | None = None
    describe: Callable[[ModelFolder], dict[str, Any]] = lambda folder: {}


def network_digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def whole_tokens(patch_size: int, token: int) -> int:
    """The side nearest to `patch_size` that tokens tile exactly. A transformer would silently drop a remainder."""
    return max(1, round(patch_size / token)) * token
