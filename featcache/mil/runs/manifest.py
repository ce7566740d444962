"""A run's manifest, settings.json: what it was trained on and how, and so whether it is out of date."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from featcache.cache.recipe import Recipe, differences, digest
from featcache.mil.runs.settings import RunSettings
from featcache.mil.training.config import TrainingConfig
from featcache_stats.common.errors import DataError
from featcache_stats.common.run_files import FORMAT_VERSION, SETTINGS, read_manifest


@dataclass(frozen=True)
class DataDigests:
    patients: str
    outcomes: str
    slides: str
    splits: str


@dataclass(frozen=True, kw_only=True)
class RunManifest:
    """Keys that it does not know are ignored, and a new field needs a default that describes older runs."""

    format_version: int = FORMAT_VERSION
    id: str = ""  # the same for fits that give the same run; every checkpoint carries it
    predicts: str
    options: dict[str, Any]  # with the defaults filled in
    stated: tuple[str, ...]  # the options that the user set
    outcome: dict[str, Any]  # the options that read it
    loss: str
    classes: tuple[str, ...]
    recipe: dict[str, Any]  # of the features
    other_recipes: tuple[dict[str, Any], ...] = ()  # of the further feature sets, if it combines several
    max_patches: int | None = None  # the largest sample, if some training slides held only a sample
    schedules: tuple[TrainingConfig, ...]
    splits: int
    data: DataDigests

    @classmethod
    def read(cls, folder: Path) -> "RunManifest":
        stored = read_manifest(folder)
        try:
            return _adapter().validate_python(_from_version_1(stored) if stored["format_version"] == 1 else stored)
        except (ValidationError, KeyError, AttributeError):
            raise DataError(f"{folder / SETTINGS} is damaged; copy the run again, or use another folder") from None

    def identified(self) -> Self:
        """Fill in the id."""
        return replace(self, id=digest(asdict(replace(self, id="", stated=()))))

    @property
    def settings(self) -> RunSettings:
        return RunSettings.from_values(self.options, self.stated, self.schedules)

    @property
    def feature_recipe(self) -> Recipe:
        return Recipe.from_json(self.recipe)

    @property
    def feature_recipes(self) -> list[Recipe]:
        """The recipe of each feature set."""
        return [Recipe.from_json(recipe) for recipe in (self.recipe, *self.other_recipes)]

    @property
    def set_names(self) -> list[str]:
        """The names that the feature sets had in training."""
        names = self.options["features"]
        return [names] if isinstance(names, str) else list(names)

    @property
    def uses_selector(self) -> bool:
        """Whether a selector chose the bags' patches: by its score, or by which pixels were cached."""
        rules = self.settings.patches
        stored = any(recipe.sampling.get("selector") for recipe in self.feature_recipes)
        return bool(rules.min_selector) or (stored and rules.with_pixels)

    def changed_options(self, settings: RunSettings) -> list[str]:
        """Describe the differences in what the user stated, then or now. A new option or default is none."""
        names = {*self.stated, *settings.stated} & settings.values.keys()
        return differences(
            {name: self.options.get(name) for name in names}, {name: settings.values[name] for name in names}
        )

    def changed_data(self, other: "RunManifest", *, with_splits: bool) -> list[str]:
        changes = [
            f"other {name}"
            for name, value in asdict(self.data).items()
            if value != getattr(other.data, name) and (with_splits or name != "splits")
        ]
        if self.classes != other.classes:
            changes.append("other classes")
        for own, others in zip(self.feature_recipes, other.feature_recipes, strict=False):
            changes += differences(own.to_json(), others.to_json())
        return changes


@cache
def _adapter() -> TypeAdapter[RunManifest]:
    return TypeAdapter(RunManifest)


# Version 1 did not say what the user had stated: that is whatever differs from these, and is not empty.
_DEFAULTS_OF_VERSION_1 = {
    "head": "mean", "folds": 4, "repeats": 8, "seed": 0, "tuned_stages": 1, "patch_epochs": 8, "score_threshold": 0.6,
    "augment": "auto",
}  # fmt: skip
_CHIU_OF_VERSION_1 = {"head": "transmil", "folds": 5, "repeats": 1, "min_focus": 50.0, "min_coverage": 0.2}


def _from_version_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    options = {**stored["options"], "split_file": stored["options"]["folds"] is None}
    defaults = _DEFAULTS_OF_VERSION_1 | (_CHIU_OF_VERSION_1 if options.get("preset") == "chiu" else {})
    defaults["features"] = options["features"]
    stated = [
        name for name, value in options.items() if value is not False and value not in (None, [], defaults.get(name))
    ]
    return {**stored, "id": digest(stored), "options": options, "stated": stated}
