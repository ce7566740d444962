"""From the options to plans: the encoders, the recipes and the sets' names."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.cache.recipe import Recipe, differences
from featcache.cache.store import Cache
from featcache.commands.extract import ExtractOptions
from featcache.encoders.resolve import from_embedding, resolve
from featcache.encoders.spec import EncoderSpec
from featcache.extraction.plan import Plan, Target
from featcache.patches.sampling import Sampling
from featcache_stats.common.errors import DataError, UsageError, require_extra

if TYPE_CHECKING:
    from featcache.selector.model import Selector

DEFAULT_ENCODER = "resnet18"
# Change these with the code that they describe, so that old features are never mixed with new.
RESAMPLING = "bicubic and box"
TISSUE_FINDER = 1
_FINDING = ("tissue", "min_tissue", "max_pen")

log = logging.getLogger(__name__)


def make_plans(options: ExtractOptions) -> list[Plan]:
    """Return a plan for each scale that the encoders need. Nothing is written."""
    if options.reader == "cucim":
        require_extra("cucim", extra="cuda13", purpose="--reader cucim")
    like = _recipe_of_run(Path(options.like), options) if options.like else None
    pixels = Cache(options.cache).open_set(options.from_pixels).recipe if options.from_pixels else None
    specs = _specs(options, like)
    selector = _selector(options, specs)
    copied = pixels or like or (Recipe(selector[0].embedding, {}) if selector else Recipe({}, {}))
    icc = options.icc or copied.embedding.get("icc", False)
    groups: dict[Sampling, list[Target]] = {}
    cache = Cache(options.cache)
    names = dict(enumerate(options.name)) if len(options.name) == len(specs) else {}
    for index, spec in enumerate(specs):
        sampling = _sampling(options, spec, copied)
        recipe = _recipe(spec, sampling, icc=icc, regions=bool(options.regions), selector=selector, pixels=pixels)
        _check_agreement(recipe, like, selector)
        if index not in names:
            names[index] = _default_name(cache, "-".join((*options.name, spec.name)), recipe, set(names.values()))
        cache.find_set(names[index], recipe)
        groups.setdefault(sampling, []).append(Target(names[index], spec, recipe))
    shared = {name: getattr(options, name) for name in ("slide_mpp", "reader", "device", "workers", "batch_size")}
    return [
        Plan(cache=str(options.cache), targets=tuple(targets), sampling=sampling, icc=icc, selector=selector, **shared)
        for sampling, targets in groups.items()
    ]


def _recipe_of_run(run: Path, options: ExtractOptions) -> Recipe:
    from featcache.mil.folder import RunFolder
    from featcache_stats.common.run_files import SETTINGS

    # A run of several labels holds a run for each, all of one recipe.
    first = next((path.parent for path in (run / SETTINGS, *sorted(run.glob(f"*/{SETTINGS}"))) if path.exists()), run)
    settings = RunFolder(first).settings()
    if settings["options"].get("finetune") and not options.keep_pixels:
        log.warning("That run is fine-tuned and predicts from pixels, which only --keep-pixels stores")
    return Recipe.from_json(settings["recipe"])


def _specs(options: ExtractOptions, like: Recipe | None) -> list[EncoderSpec]:
    if like:
        return [resolve(from_embedding(like.embedding, *options.encoder), stain=options.stain)]
    specs = [resolve(each, stain=options.stain) for each in options.encoder or [DEFAULT_ENCODER]]
    return specs if len(options.name) > 1 else list(dict.fromkeys(specs))


def _selector(options: ExtractOptions, specs: list[EncoderSpec]) -> tuple[Selector, EncoderSpec] | None:
    if options.selector is None:
        return None
    from featcache.selector.model import Selector

    selector = Selector.load(options.selector)
    at_hand = (replace(spec, stain="none") for spec in specs if spec.weights == selector.embedding.get("weights"))
    return selector, from_embedding(selector.embedding, next(at_hand, None))


def _sampling(options: ExtractOptions, spec: EncoderSpec, copied: Recipe) -> Sampling:
    """What the user states comes first, then the recipe that is being copied, then the encoder's own scale."""
    chosen: dict[str, Any] = {"mpp": float(spec.mpp), "patch_size": spec.patch_size}
    for name in ("mpp", "patch_size", *_FINDING):
        stated = (getattr(options, name), copied.embedding.get(name), copied.sampling.get(name))
        if found := [value for value in stated if value is not None]:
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
