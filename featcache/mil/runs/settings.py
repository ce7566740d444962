"""All that decides a run apart from its data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self, TypeVar

from featcache.mil.data.rules import PatchRules, SlideRules
from featcache.mil.finetune.config import FinetuneConfig
from featcache.mil.heads.registry import HeadSpec, head_named
from featcache.mil.training.config import TrainingConfig

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


@dataclass(frozen=True, kw_only=True)
class SplitScheme:
    """The fields mean what the options of the same names do. With a split file, `folds` and `repeats` are None."""

    folds: int | None = None
    repeats: int | None = None
    split_by_site: bool = False
    site: str | None = None

    @property
    def by_site(self) -> bool:
        return self.split_by_site or self.site is not None

    @property
    def follows_data(self) -> bool:
        """Whether the splits depend on more data than the outcome: on sites, or on a file."""
        return self.by_site or self.folds is None


def _part(kind: type[T], values: Mapping[str, Any]) -> T:
    """Take the values that `kind` has fields for. A field that a run is too old to have keeps its default."""
    found = {field.name: values[field.name] for field in fields(kind) if field.name in values}
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in found.items()})


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    head: HeadSpec
    configs: tuple[TrainingConfig, ...]  # each split chooses among them
    seed: int
    slides: SlideRules
    patches: PatchRules
    splitting: SplitScheme
    finetuning: FinetuneConfig
    values: Mapping[str, Any]  # of every option by its name, with the defaults filled in, as the manifest has them
    stated: frozenset[str]  # the names of those that the user set

    @classmethod
    def from_values(cls, values: Mapping[str, Any], stated: Collection[str], configs: Sequence[TrainingConfig]) -> Self:
        """A head of the user's own comes back as a label, which cannot be run."""
        return cls(
            head=head_named(values["head"]),
            configs=tuple(configs),
            seed=values["seed"],
            slides=_part(SlideRules, values),
            patches=_part(PatchRules, values),
            splitting=_part(SplitScheme, values),
            finetuning=_part(FinetuneConfig, values),
            values=values,
            stated=frozenset(stated),
        )
