"""From what the user asks for to plans: the encoders, the recipes and the sets' names."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from featcache.cache.recipe import Recipe, differences
from featcache.cache.store import Cache
from featcache.encoders.resolve import from_embedding, resolve
from featcache.encoders.spec import EncoderSpec, Stain
from featcache.extraction.plan import Plan, Target
from featcache.patches.sampling import Sampling
from featcache_stats.common.errors import DataError, UsageError, require_extra

if TYPE_CHECKING:
    from featcache.selector.model import Selector

DEFAULT_ENCODER = "resnet18"
# A change to either makes a new recipe. A fix to reading or to finding tissue raises CUTTING_VERSION instead.
RESAMPLING = "bicubic and box"
TISSUE_FINDER = 1
_FINDING = ("tissue", "min_tissue", "max_pen")
SAMPLING_OPTIONS = ("mpp", "patch_size", *_FINDING)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SetRequest:
    """What decides the recipes and the names of the sets to fill."""

    encoders: Sequence[Any] = ()
    names: Sequence[str] = ()
    stain: Stain = "none"
    pooling: str | None = None
    icc: bool = False
    sampling: Mapping[str, Any] = field(default_factory=dict)  # those fields of Sampling that the user stated
    regions: bool = False
    selector: Selector | None = None
    like: Recipe | None = None  # a recipe to copy
    pixels: Recipe | None = None  # the recipe of the set whose kept pixels are embedded, in place of slides


def make_plans(cache: Cache, request: SetRequest, **running: Any) -> list[Plan]:
    """Return a plan for each scale that the encoders need, with the fields `running`. Nothing is written."""
    if running["reader"] == "cucim":
        require_extra("cucim", extra="cuda13", purpose="--reader cucim")
    specs = _specs(request)
    selector = _with_encoder(request.selector, specs) if request.selector else None
    copied = request.pixels or request.like or Recipe(selector[0].embedding if selector else {}, {})
    icc = request.icc or copied.embedding.get("icc", False)
    groups: dict[Sampling, list[Target]] = {}
    names = dict(enumerate(request.names)) if len(request.names) == len(specs) else {}
    for index, spec in enumerate(specs):
        sampling = _sampling(request.sampling, spec, copied)
        recipe = _recipe(spec, sampling, icc=icc, regions=request.regions, selector=selector, pixels=request.pixels)
        _check_agreement(recipe, request.like, selector)
        if index not in names:
            names[index] = _default_name(cache, "-".join((*request.names, spec.name)), recipe, set(names.values()))
        cache.find_set(names[index], recipe)
        groups.setdefault(sampling, []).append(Target(names[index], spec, recipe))
    return [
        Plan(cache=cache.location, targets=tuple(targets), sampling=sampling, icc=icc, selector=selector, **running)
        for sampling, targets in groups.items()
    ]


def joined(plans: Sequence[Plan]) -> list[Plan]:
    """Join the plans that cut the same patches, so that they read the slides once."""
    alike: dict[tuple[Sampling, bool], Plan] = {}
    for plan in plans:
        key = (plan.sampling, plan.icc)
        alike[key] = replace(plan, targets=alike[key].targets + plan.targets) if key in alike else plan
    return list(alike.values())


def _specs(request: SetRequest) -> list[EncoderSpec]:
    sources = [from_embedding(request.like.embedding, *request.encoders)] if request.like else request.encoders
    specs = [resolve(source, stain=request.stain, pooling=request.pooling) for source in sources or [DEFAULT_ENCODER]]
    return specs if len(request.names) > 1 else list(dict.fromkeys(specs))


def _with_encoder(selector: Selector, specs: list[EncoderSpec]) -> tuple[Selector, EncoderSpec]:
    at_hand = (replace(spec, stain="none") for spec in specs if spec.weights == selector.embedding.get("weights"))
    return selector, from_embedding(selector.embedding, next(at_hand, None))


def _sampling(stated: Mapping[str, Any], spec: EncoderSpec, copied: Recipe) -> Sampling:
    """What the user states comes first, then the recipe that is being copied, then the encoder's own scale."""
    chosen: dict[str, Any] = {"mpp": float(spec.mpp), "patch_size": spec.patch_size}
    for name in SAMPLING_OPTIONS:
        candidates = (stated.get(name), copied.embedding.get(name), copied.sampling.get(name))
        if found := [value for value in candidates if value is not None]:
            chosen[name] = found[0]
    return Sampling(**chosen)


def _recipe(
    spec: EncoderSpec,
    sampling: Sampling,
    *,
    icc: bool,
    regions: bool,
    selector: tuple[Selector, EncoderSpec] | None,
    pixels: Recipe | None,
) -> Recipe:
    scale = {"mpp": sampling.mpp, "patch_size": sampling.patch_size, "resampling": RESAMPLING, "icc": icc}
    if pixels:
        embedding = spec.embedding() | scale | {"resampling": pixels.embedding["resampling"], "compression": "jpeg"}
        return Recipe(embedding, {**pixels.sampling, "kept_pixels_of": pixels.fingerprint})
    finding: dict[str, Any] = {name: getattr(sampling, name) for name in _FINDING}
    finding |= {"finder": TISSUE_FINDER, "regions": regions, "focus_mpp": sampling.mpp}
    return Recipe(spec.embedding() | scale, finding | {"selector": selector[0].digest if selector else None})


def _check_agreement(recipe: Recipe, like: Recipe | None, selector: tuple[Selector, EncoderSpec] | None) -> None:
    if like and "compression" in like.embedding.keys() - recipe.embedding.keys():
        raise UsageError("that run was trained on cached pixels; extract with --keep-pixels, then use --from-pixels")
    if like and (changes := differences(recipe.embedding, like.embedding)):
        raise UsageError(f"the options contradict the recipe of --like ({'; '.join(changes)}); leave them out")
    if like and (changes := differences(recipe.sampling, like.sampling)):
        log.warning("Patches are chosen otherwise than for that run (%s)", "; ".join(changes))
    if selector and (changes := differences(_cutting(recipe.embedding), _cutting(selector[0].embedding))):
        raise UsageError(f"the selector was trained on other patches ({'; '.join(changes)}); leave those options out")


def _cutting(embedding: Mapping[str, Any]) -> dict[str, Any]:
    return {name: embedding.get(name) for name in ("mpp", "patch_size", "icc")}


def _default_name(cache: Cache, plain: str, recipe: Recipe, taken: set[str]) -> str:
    marked = f"{plain}-{recipe.fingerprint[:6]}"
    if cache.find_set(marked, recipe) or plain in taken:
        return marked
    try:
        cache.find_set(plain, recipe)
    except DataError:
        log.info('Set "%s" has another recipe, so these features go into "%s"', plain, marked)
        return marked
    return plain
