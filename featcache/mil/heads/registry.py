"""The heads by name. One row registers a head and its defaults, and reading the rows imports no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from featcache_stats.common.errors import UsageError, suggestion


@dataclass(frozen=True)
class MemberSpec:
    prior: float  # its share, against the others', where the validation patients cannot tell them apart
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of its own


@dataclass(frozen=True)
class HeadSpec:
    """A kind of head.

    `network(width=, outputs=, hidden=, dropout=)` makes an `nn.Module` that is called with a batch: standardised
    `features` (bags, patches, width), a `mask` (bags, patches) that is false for padding, and `coords` (bags, patches,
    2) or None. It returns (bags, outputs), or that and the attention, (bags, patches).
    """

    name: str
    network: str | Callable[..., Any] | None  # the class, or MODULE:CLASS; None if it has members or is only a label
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for fields of TrainingConfig
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # values that each split chooses among
    averages: bool = False  # it sees a bag only through its mean
    drifts: bool = False  # its outputs are higher or lower for a whole bag than for a sample of it
    uses_coords: bool = False  # it is given each patch's position, in patch sides
    solved: bool = False  # it is fitted in closed form, so no option of training applies to it
    members: Mapping[str, MemberSpec] = field(default_factory=dict)  # the heads that it combines, by name
    variant_of: str = ""  # the published model from which it departs
    fingerprint: str = ""  # of a user's own code

    @property
    def title(self) -> str:
        """The name under which results are shown."""
        return f"{self.name} (a variant of {self.variant_of})" if self.variant_of else self.name

    def member(self, name: str | None) -> "HeadSpec":
        """Return the head that a configuration names, which is this one if it names none."""
        return self if name is None else HEADS[name]

    def network_class(self) -> Any:
        if self.network is None:
            raise UsageError(f'head "{self.name}" is not at hand; give it with --head')
        return resolve_name(self.network) if isinstance(self.network, str) else self.network


_WHOLE_BAGS = {"patches": None, "validation_patches": None}

_ROWS = (
    HeadSpec(
        "mean",
        "featcache.mil.heads.mean:MeanHead",
        defaults={**_WHOLE_BAGS, "hidden": 128, "l1": 0.001, "l2": 0.01, "patience": 8},
        averages=True,
    ),
    HeadSpec("max", "featcache.mil.heads.maximum:MaxHead", defaults={"stops_when_separated": True}, drifts=True),
    HeadSpec(
        "abmil",
        "featcache.mil.heads.abmil:AttentionHead",
        defaults={"stops_when_separated": True},
        variant_of="Ilse et al.'s ABMIL",
    ),
    HeadSpec("transmil", "featcache.mil.heads.transmil:TransMilHead", variant_of="Shao et al.'s TransMIL"),
    HeadSpec(
        "extremes",
        "featcache.mil.heads.extremes:ExtremesHead",
        defaults={"hidden": 256, "patches": 512, "validation_patches": 512, "epochs": 1, "epoch_steps": 1},
        solved=True,
    ),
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
AUTO = HeadSpec(
    "auto",
    None,
    members={
        "extremes": MemberSpec(6),
        "max": MemberSpec(6, {"patches": 64}),  # abmil is there for the rare patches, which need large samples
        "abmil": MemberSpec(2),
        "mean": MemberSpec(1),
        "linear": MemberSpec(1),
    },
)
HEAD_NAMES = (AUTO.name, *HEADS)


def is_own(name: str) -> bool:
    return ":" in name


def head_named(name: str) -> HeadSpec:
    """Look a head up. That of a user's own is only a label: a name that was read from a file is never imported."""
    if is_own(name):
        return HeadSpec(name, None)
    if name != AUTO.name and name not in HEADS:
        raise UsageError(
            f"--head: should be one of {', '.join(HEAD_NAMES)} or MODULE:CLASS, not {name!r}"
            f"{suggestion(name, HEAD_NAMES)}"
        )
    return HEADS.get(name, AUTO)
