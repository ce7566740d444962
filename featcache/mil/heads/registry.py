"""The heads by name. One row registers a head and its defaults, and reading the rows imports no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from featcache_stats.common.errors import UsageError, suggestion


@dataclass(frozen=True)
class HeadSpec:
    """A kind of head.

    `network(width=, outputs=, hidden=, dropout=)` makes an `nn.Module` that is called with a batch: standardised
    `features` (bags, patches, width), a `mask` (bags, patches) that is false for padding, and `coords` (bags, patches,
    2) or None. It returns (bags, outputs), or that and the attention, (bags, patches).
    """

    name: str
    network: str | Callable[..., Any]  # the class, or MODULE:CLASS
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for fields of TrainingConfig
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # values that each split chooses among
    averages: bool = False  # it sees a bag only through its mean
    drifts: bool = False  # its outputs are higher or lower for a whole bag than for a sample of it
    uses_coords: bool = False  # it is given each patch's position, in patch sides

    def network_class(self) -> Any:
        return resolve_name(self.network) if isinstance(self.network, str) else self.network


_WHOLE_BAGS = {"patches": None, "validation_patches": None}

_ROWS = (
    HeadSpec(
        "mean",
        "featcache.mil.heads.mean:MeanHead",
        defaults={**_WHOLE_BAGS, "hidden": 128, "l1": 0.001, "l2": 0.01, "patience": 8},
        averages=True,
    ),
    HeadSpec("max", "featcache.mil.heads.maximum:MaxHead", drifts=True),
    HeadSpec("abmil", "featcache.mil.heads.abmil:AttentionHead"),
    HeadSpec("transmil", "featcache.mil.heads.transmil:TransMilHead"),
    # A ridge model: each penalty is trained to convergence, and only then validated.
    HeadSpec(
        "linear",
        "featcache.mil.heads.linear:LinearHead",
        defaults={
            **_WHOLE_BAGS, "batch_size": 512, "epochs": 1, "epoch_steps": 100, "learning_rate": 0.05, "cosine": True,
        },
        search={"l2": (10.0, 1.0, 0.1, 0.01)},
        averages=True,
    ),
)  # fmt: skip

HEADS = {row.name: row for row in _ROWS}


def head_named(name: str) -> HeadSpec:
    if name not in HEADS:
        raise UsageError(f"--head: should be one of {', '.join(HEADS)}, not {name!r}{suggestion(str(name), HEADS)}")
    return HEADS[name]
