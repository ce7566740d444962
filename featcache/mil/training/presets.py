"""The defaults of each head and the papers' recipes, as rows of data, and the schedules that a call comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

from featcache.commands.mil_options import ScheduleOptions
from featcache.mil.training.config import TrainingConfig
from featcache_stats.common.errors import UsageError, examples, suggestion
from featcache_stats.common.options import parse

if TYPE_CHECKING:
    from featcache.commands.fit_mil import FitOptions

MAX_CANDIDATES = 256

Grid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Preset:
    """Values for the options left unset, for fields of `TrainingConfig`, and for each split to choose among."""

    options: Mapping[str, Any] = field(default_factory=dict)
    schedule: Mapping[str, Any] = field(default_factory=dict)
    search: Grid = field(default_factory=dict)


DEFAULT_OPTIONS = {"head": "mean", "folds": 4, "repeats": 8}

HEAD_DEFAULTS = {
    "mean": Preset(
        schedule={"patches": None, "validation_patches": None, "hidden": 128, "l1": 0.001, "l2": 0.01, "patience": 8}
    ),
    # A ridge model: each penalty is trained to convergence, and only then validated.
    "linear": Preset(
        schedule={
            "patches": None, "validation_patches": None, "batch_size": 512, "epochs": 1, "epoch_steps": 100,
            "learning_rate": 0.05, "cosine": True,
        },
        search={"l2": (10.0, 1.0, 0.1, 0.01)},
    ),
}  # fmt: skip

PRESETS = {
    None: Preset(),
    "jiang": Preset(
        schedule={
            "batch_size": 8, "patches": 8, "validation_patches": 100, "cosine": True, "augment": True,
            "epoch_steps": 320, "epochs": 10, "patience": 3, "l2": 0.0,
        },
        search={"learning_rate": (1e-4, 1e-3), "l1": (0.01, 0.001)},
    ),
    "chiu": Preset(
        options={"head": "transmil", "folds": 5, "repeats": 1, "min_focus": 50.0, "min_coverage": 0.2},
        schedule={
            "batch_size": 1, "patches": None, "validation_patches": None, "optimiser": "lookahead",
            "learning_rate": 2e-4, "balanced": False, "epochs": 40, "patience": 8, "l1": 0.0, "l2": 0.0,
            "epoch_steps": None, "cosine": False,
        },
        search={"dropout": (0.0, 0.25)},
    ),
}  # fmt: skip

END_TO_END = {
    "batch_size": 8, "patches": 8, "validation_patches": 32, "learning_rate": 1e-4, "cosine": True,
    "epoch_steps": 20, "epochs": 20, "patience": 4, "l2": 0.0,
}  # fmt: skip


def _unset(options: "FitOptions") -> dict[str, Any]:
    values = DEFAULT_OPTIONS | dict(PRESETS[options.preset].options)
    if options.split_file is not None:
        del values["folds"], values["repeats"]
    return {name: value for name, value in values.items() if getattr(options, name) is None}


def completed(options: "FitOptions") -> "FitOptions":
    """Fill in the options that were left to the preset or to the defaults."""
    return replace(options, **_unset(options), with_pixels=options.with_pixels or options.finetune is not None)


def _typed_grid(search: Sequence[str]) -> dict[str, list[Any]]:
    names, grid = [each.name for each in fields(ScheduleOptions)], {}
    for each in search:
        typed, _, values = each.partition("=")
        name = typed.strip().strip("-").replace("-", "_")
        if name not in names or not values or name in grid:
            hint = "" if name in names else suggestion(name, names)
            raise UsageError(f'--search "{each}": write NAME=A,B once for any of {examples(names, len(names))}{hint}')
        grid[name] = [getattr(parse(ScheduleOptions, {name: value.strip()}), name) for value in values.split(",")]
    if prod(map(len, grid.values())) > MAX_CANDIDATES:
        raise UsageError(f"--search may have at most {MAX_CANDIDATES} combinations; give fewer values")
    return grid


def schedules_for(head: str, settings: Mapping[str, Any], grid: Grid) -> list[TrainingConfig]:
    """Return a head's default schedules with some fields set and some searched."""
    defaults = HEAD_DEFAULTS.get(head, Preset())
    grid = {**{name: values for name, values in defaults.search.items() if name not in settings}, **grid}
    candidates = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return [_with_patches(TrainingConfig(**{**defaults.schedule, **settings, **candidate})) for candidate in candidates]


def _with_patches(schedule: TrainingConfig) -> TrainingConfig:
    """Read 0 patches as all of them, and never validate on fewer than a step takes."""
    if not schedule.patches:
        return replace(schedule, patches=None, validation_patches=None)
    checked = schedule.validation_patches
    return replace(schedule, validation_patches=checked and max(checked, schedule.patches))


def schedules_of(options: "FitOptions") -> list[TrainingConfig]:
    """Return the schedules among which each split chooses. The user's options come first, then the preset's."""
    preset, end_to_end = PRESETS[options.preset], options.finetune == "end-to-end"
    given = {each.name: getattr(options, each.name) for each in fields(ScheduleOptions)}
    given = {name: value for name, value in given.items() if value is not None}
    grid: Grid = _typed_grid(options.search)
    if both := given.keys() & grid.keys():
        raise UsageError(f"{min(both)} is both set and searched; leave out one of the two")

    # Tuning an encoder is too slow for a search that nobody asked for, so it takes the paper's own values.
    settings = {**preset.schedule, **{name: values[0] for name, values in preset.search.items()}}
    if not grid and not end_to_end:
        grid = {name: values for name, values in preset.search.items() if name not in given}
    if end_to_end:
        settings = {"l1": 0.0} | settings | END_TO_END | {"augment": not options.freeze}
        settings |= {"encoder_rate": options.encoder_rate} if options.encoder_rate else {}
    if options.augment != "auto":
        settings["augment"] = options.augment == "on"
    if options.finetune and not end_to_end:
        settings["augment"] = False  # the head gets features that the tuned encoder made once
    return schedules_for(options.head or _unset(options)["head"], settings | given, grid)
