"""How a model is trained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from featcache_stats.common.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The settings of the training loop. A number of patches that is None means all of them.

    Runs store these. A run from before a field existed gets its default, which must be how that run was trained.
    """

    head: str | None = None  # the member that it trains, if the run's head combines several
    prior: float = 1.0  # that member's share, against the others', before the validation patients have their say
    feature_set: int = 0  # the place of its features among the run's sets
    hidden: int = 64
    epochs: int = 100  # at most
    epoch_steps: int | None = None  # steps between validations; None is one pass over the training patients
    patience: int = 12  # epochs without a better validation loss before training stops
    stops_when_separated: bool = False  # the patience is shorter once the classes are all but separated
    batch_size: int = 32  # patients a step
    patches: int | None = 256  # of each patient, in a step
    validation_patches: int | None = 256
    optimiser: Literal["adam", "lookahead"] = "adam"
    learning_rate: float = 3e-3
    encoder_rate: float = 3e-7
    cosine: bool = False
    l1: float = 0.0  # times the sum of the absolute weights
    l2: float = 0.0  # times half the sum of the squared weights
    dropout: float = 0.0
    standardise: bool = True  # the features, by the training patients
    balanced: bool = True
    augment: bool = False

    def steps(self, patients: int) -> int:
        """Return the steps in an epoch, for that many training patients."""
        return self.epoch_steps or -(-patients // self.batch_size)


def by_member(configs: Iterable[TrainingConfig]) -> list[list[int]]:
    """Group the places of the configurations by their head and features. A split chooses one of each group."""
    members: dict[tuple[int, str | None], list[int]] = {}
    for place, config in enumerate(configs):
        members.setdefault((config.feature_set, config.head), []).append(place)
    return list(members.values())


def on_each_set(configs: Sequence[TrainingConfig], sets: int) -> tuple[TrainingConfig, ...]:
    return tuple(replace(config, feature_set=place) for place in range(sets) for config in configs)


def check_batch_size(loss: str, configs: Iterable[TrainingConfig]) -> None:
    if loss == "cox" and min(config.batch_size for config in configs) < 2:
        raise UsageError("the Cox loss compares the patients of a step, so survival needs --batch-size 2 or more")
