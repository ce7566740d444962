"""What an extraction is to do, as plain data that can be sent to another machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.cache.recipe import Recipe
from featcache.cache.store import Cache, FeatureSet
from featcache.encoders.spec import EncoderSpec, Precision
from featcache.patches.sampling import Sampling
from featcache.slides.sources import Source

if TYPE_CHECKING:
    from featcache.selector.model import Selector

ALL_PIXELS = 2**31  # as a number of patches whose pixels are kept
# Entries of a record's `inputs` that an extraction adds to those of its job.
WHOLE_FILE = "whole_file"  # a hash of every byte, kept for a slide with corrupt tiles so that any repair is noticed
EXACT = "float32"  # true if the user asked for float32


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
    from_pixels: str | None  # the set whose kept pixels are embedded, in place of slides
    slide_mpp: float | None
    reader: str
    device: str
    precision: Precision
    workers: int | None
    batch_size: int | None

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.name == name)

    def feature_set(self, target: Target) -> FeatureSet:
        return FeatureSet(Cache(self.cache), target.name, target.recipe)


@dataclass(frozen=True, kw_only=True)
class Fill:
    """What one set is to hold of a slide."""

    name: str  # the set's
    views: int = 0
    keep_pixels: int = 0
    max_patches: int | None = None
    extends: str | None = None  # the `source` of a cached sample, whose patches need not be embedded again
    renews: str | None = None  # the `source` of a cached slide whose only fault is that older code cut it


@dataclass(frozen=True, kw_only=True)
class Job:
    """One slide, and what it lacks."""

    source: Source
    fingerprint: str
    fills: tuple[Fill, ...] = ()
    regions: Path | None = None
    inputs: dict[str, Any] = field(default_factory=dict)  # what decides its patches beside its file and the recipe


@dataclass(frozen=True)
class SlideResult:
    """How one slide's extraction ended."""

    slide_id: str
    failure: str | None = None
    patches: int = 0  # that were embedded
    partial: bool = False  # whether a set holds only a sample of its patches
    unreadable: int = 0
    busy: dict[str, float] = field(default_factory=dict)  # seconds at each stage, divided by its number of workers


Advance = Callable[[str, float], None]  # is told a slide's id, and a share of it that has just been decoded
