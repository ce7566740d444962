"""The papers' recipes as rows of data, and the configurations that a head, a preset and the user's values come to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from featcache.mil.heads.registry import HeadSpec
from featcache.mil.training.config import TrainingConfig

SearchGrid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Preset:
    """Values for the options left unset, for fields of `TrainingConfig`, and for each split to choose among."""

    options: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    search: SearchGrid = field(default_factory=dict)


DEFAULT_OPTIONS: dict[str, Any] = {"head": "auto", "folds": 4, "repeats": 8}

PRESETS = {
    None: Preset(),
    "jiang": Preset(
        options={"head": "mean"},
        config={
            "batch_size": 8, "patches": 8, "validation_patches": 100, "cosine": True, "augment": True,
            "epoch_steps": 320, "epochs": 10, "patience": 3, "l2": 0.0,
        },
        search={"learning_rate": (1e-4, 1e-3), "l1": (0.01, 0.001)},
    ),
    "chiu": Preset(
        options={"head": "transmil", "folds": 5, "repeats": 1, "min_focus": 50.0, "min_coverage": 0.2},
        config={
            "batch_size": 1, "patches": None, "validation_patches": None, "optimiser": "lookahead",
            "learning_rate": 2e-4, "balanced": False, "epochs": 40, "patience": 8, "l1": 0.0, "l2": 0.0,
            "epoch_steps": None, "cosine": False,
        },
        search={"dropout": (0.0, 0.25)},
    ),
}  # fmt: skip


def head_configs(head: HeadSpec, values: Mapping[str, Any], grid: SearchGrid) -> list[TrainingConfig]:
    """Return a head's default configurations with some fields set to `values` and some searched."""
    if head.members:
        return [
            replace(config, head=name, prior=member.prior)
            for name, member in head.members.items()
            for config in head_configs(head.member(name), {**member.defaults, **values}, grid)
        ]
    if head.solved:
        return [TrainingConfig(**head.defaults)]
    if "patience" in {*values, *grid}:
        values = {**values, "stops_when_separated": False}
    grid = {**{name: choices for name, choices in head.search.items() if name not in values}, **grid}
    candidates = (dict(zip(grid, chosen, strict=True)) for chosen in product(*grid.values()))
    return [_with_patches(TrainingConfig(**{**head.defaults, **values, **candidate})) for candidate in candidates]


def preset_configs(head: HeadSpec, preset: Preset, stated: Mapping[str, Any], grid: SearchGrid) -> list[TrainingConfig]:
    """Return the configurations among which each split chooses. The user's values come first, then the preset's."""
    papers_own = {name: choices[0] for name, choices in preset.search.items()}
    grid = grid or {name: choices for name, choices in preset.search.items() if name not in stated}
    return head_configs(head, {**preset.config, **papers_own, **stated}, grid)


def _with_patches(config: TrainingConfig) -> TrainingConfig:
    """Read 0 patches as all of them, and never validate on fewer than a step takes."""
    if not config.patches:
        return replace(config, patches=None, validation_patches=None)
    validated = config.validation_patches
    return replace(config, validation_patches=validated and max(validated, config.patches))
