"""The parameters of training that the command and the estimators share, each with its help and its limits."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from math import prod
from typing import Any

from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.presets import DEFAULT_OPTIONS, SearchGrid
from featcache_stats.common.errors import UsageError, examples, suggestion
from featcache_stats.common.options import Options, option, parse

MAX_CANDIDATES = 256


@dataclass(frozen=True, kw_only=True)
class TrainingValues(Options):
    """Each is None where the preset or the head is to decide."""

    epochs: int | None = option(
        f"The most epochs of a split; usually {TrainingConfig.epochs}.", None, metavar="N", ge=1
    )
    patience: int | None = option(
        f"Stop after this many epochs without a better validation; usually {TrainingConfig.patience}.",
        None,
        metavar="N",
        ge=1,
    )
    batch_size: int | None = option(
        f"Patients in a step; usually {TrainingConfig.batch_size}.", None, metavar="N", ge=1
    )
    patches: int | None = option(
        f"Patches of each patient in a step; usually {TrainingConfig.patches}, and 0 is all.", None, metavar="N", ge=0
    )
    hidden: int | None = option("Hidden units; a multiple of 4.", None, metavar="N", ge=4, le=4096, multiple_of=4)
    learning_rate: float | None = option(
        f"The head's learning rate; usually {TrainingConfig.learning_rate}.", None, metavar="RATE", gt=0
    )
    l1: float | None = option("An L1 penalty on the head's weights.", None, metavar="X", ge=0)
    l2: float | None = option("An L2 penalty on the head's weights.", None, metavar="X", ge=0)
    dropout: float | None = option("Dropout on the input of the head's last layer.", None, metavar="P", ge=0, lt=1)

    def stated_values(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(TrainingValues)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class SplitCounts(Options):
    repeats: int | None = option(
        f"Times that each patient is tested.  [default: {DEFAULT_OPTIONS['repeats']}]", None, metavar="N", ge=1, le=1000
    )
    folds: int | None = option(
        f"Folds in a repeat: one tests, one validates, the rest train.  [default: {DEFAULT_OPTIONS['folds']}]",
        None,
        metavar="N",
        ge=3,
        le=100,
    )
    seed: int = option("Decides the splits and the training.", 0, ge=0)


def checked_grid(search: Mapping[str, Any], stated: Collection[str]) -> SearchGrid:
    """Check the values to search for each of the `TrainingValues`, given those that are `stated`."""
    names = [field.name for field in fields(TrainingValues)]
    grid = {}
    for name, values in search.items():
        if name not in names:
            raise UsageError(f'--search takes {examples(names, len(names))}, not "{name}"{suggestion(name, names)}')
        if name in stated:
            raise UsageError(f"{name} is both set and searched; leave out one of the two")
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise UsageError(f"--search needs a list of values for {name}")
        grid[name] = [getattr(parse(TrainingValues, {name: value}), name) for value in values]
    if prod(map(len, grid.values())) > MAX_CANDIDATES:
        raise UsageError(f"--search may have at most {MAX_CANDIDATES} combinations; give fewer values")
    return grid
