"""What an extraction is to do, as plain data that can be sent to another machine."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.cache.recipe import Recipe
from featcache.cache.store import Cache, FeatureSet
from featcache.encoders.spec import EncoderSpec
from featcache.patches.sampling import Sampling
from featcache.slides.sources import Source

if TYPE_CHECKING:
    from featcache.selector.model import Selector


@dataclass(frozen=True)
class Target:
    """A feature set to fill."""

    name: str
    spec: EncoderSpec
    recipe: Recipe


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One read of the slides, at one scale."""

    cache: str
    targets: tuple[Target, ...]
    sampling: Sampling
    icc: bool
    selector: tuple[Selector, EncoderSpec] | None
    slide_mpp: float | None
    reader: str
    device: str
    workers: int | None
    batch_size: int | None

    def feature_set(self, target: Target) -> FeatureSet:
        return FeatureSet(Cache(self.cache), target.name, target.recipe)


@dataclass(frozen=True, kw_only=True)
class Job:
    """One slide, and what it lacks."""

    source: Source
    fingerprint: str
    sets: tuple[str, ...] = ()
    views: int = 0
    keep_pixels: int = 0
    regions: Path | None = None
    inputs: dict[str, Any] = field(default_factory=dict)  # what decides its patches beside its file and the recipe


@dataclass(frozen=True)
class SlideResult:
    slide_id: str
    failure: str | None = None
    patches: int = 0
    unreadable: int = 0
    busy: dict[str, float] = field(default_factory=dict)  # seconds at each stage, divided by its number of workers
