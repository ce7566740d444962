"""Where bags come from: cached features, or cached pixels through a tuned encoder. Nothing else asks which."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from featcache.cache.store import FeatureSet
from featcache.encoders.devices import choose_devices
from featcache.mil.data.bags import Bags, BagSubset
from featcache.mil.data.cohort import Patient
from featcache.mil.data.loading import BagReader
from featcache.mil.data.signatures import SlideSignatures
from featcache.mil.finetune.config import FinetuneConfig
from featcache.mil.heads.registry import HeadSpec, is_own
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.training.cross_validation import TrainingTask, fit_splits
from featcache.mil.training.models import SplitModel
from featcache.mil.training.streams import side_by_side
from featcache_stats.common.deferred import deferred
from featcache_stats.splits import Split

if TYPE_CHECKING:
    from featcache.mil.finetune import tuner
else:
    tuner = deferred("featcache.mil.finetune.tuner")

R = TypeVar("R")

EncoderWeights = Callable[[int], Mapping[str, Tensor]]
"""From the number of a split to the weights of its tuned encoder."""


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a computation runs on, which does not change its result."""

    device: str
    memory: float  # GB of features, past which they go to a file in `scratch`
    scratch: Path
    encoder: Any = None  # the folder or module of an encoder to tune, which no run can name


def device_for(head: HeadSpec, name: str) -> torch.device:
    """The device that `name` means. Closed-form heads have not been run on a GPU, so `auto` gives them none."""
    has_solved_part = head.solved or any(head.member(member).solved for member in head.members)
    return choose_devices("cpu" if name == "auto" and has_solved_part else name)[0]


class BagSource(ABC):
    """The bags of some patients."""

    @abstractmethod
    def train(
        self, task: TrainingTask, patients: Sequence[Patient], splits: Mapping[int, Split]
    ) -> Generator[SplitModel, None, None]:
        """Return the models of splits that index `patients`. What cannot start fails here, before any is trained."""

    @abstractmethod
    def apply(
        self, work: Callable[[int, Sequence[Bags]], R], numbers: Sequence[int], weights: EncoderWeights
    ) -> Iterator[R]:
        """Yield `work(number, sets)` with each feature set's bags as that split's model sees them, in any order."""


class FeatureSource(BagSource):
    """Features that all splits share."""

    def __init__(self, sets: Sequence[Bags], patients: Sequence[Patient] = ()) -> None:
        self._sets = sets
        self._places = {patient.id: place for place, patient in enumerate(patients)}

    def train(
        self, task: TrainingTask, patients: Sequence[Patient], splits: Mapping[int, Split]
    ) -> Generator[SplitModel, None, None]:
        places = [self._places[patient.id] for patient in patients]
        if is_own(task.head.name):
            config = task.configs[0]
            ScaledHead(
                task.head, width=self._sets[0].width, outputs=task.objective.outputs, hidden=config.hidden,
                dropout=config.dropout, seeds=[0],
            )  # fmt: skip
        return fit_splits(task, [BagSubset(bags, places) for bags in self._sets], splits)

    def apply(
        self, work: Callable[[int, Sequence[Bags]], R], numbers: Sequence[int], weights: EncoderWeights
    ) -> Iterator[R]:
        return side_by_side(lambda number, _: work(number, self._sets), numbers, self._sets[0].device)


class PixelSource(BagSource):
    """Features that each split makes with an encoder of its own."""

    def __init__(self, reader: BagReader, config: FinetuneConfig, encoder: Any, *, with_coords: bool) -> None:
        self._reader = reader
        self._config = config
        self._encoder = encoder
        self._with_coords = with_coords

    def _tuner(self, patients: Sequence[Patient]) -> "tuner.Tuner":
        reader = BagReader(self._reader.feature_set, patients, self._reader.device)
        coords = reader.coords() if self._with_coords else None
        return tuner.Tuner(self._config, reader.feature_set, patients, reader.device, self._encoder, coords)

    def train(
        self, task: TrainingTask, patients: Sequence[Patient], splits: Mapping[int, Split]
    ) -> Generator[SplitModel, None, None]:
        tuning = self._tuner(patients)
        tuning.announce(task, splits)
        return (tuning.fit(task, number, split) for number, split in splits.items())

    def apply(
        self, work: Callable[[int, Sequence[Bags]], R], numbers: Sequence[int], weights: EncoderWeights
    ) -> Iterator[R]:
        tuning = self._tuner(self._reader.patients)
        return (work(number, [tuning.saved(weights(number))]) for number in numbers)


@contextmanager
def open_source(
    feature_set: FeatureSet,
    patients: Sequence[Patient],
    head: HeadSpec,
    finetuning: FinetuneConfig,
    resources: Resources,
    *,
    signatures: SlideSignatures,
    only_means: bool = False,
    views: int = 0,
    other_sets: Sequence[FeatureSet] = (),
) -> Iterator[BagSource]:
    """Open the patients' bags for a head. `only_means` and `views` say how much of cached features is needed.

    `other_sets` are those that the patients were gathered with.
    """
    reader = BagReader(feature_set, patients, device_for(head, resources.device), signatures.offer)
    if finetuning.finetune:
        yield PixelSource(reader, finetuning, resources.encoder, with_coords=head.uses_coords)
        return
    readers = [reader] + [
        BagReader(other, [patient.in_other_set(place) for patient in patients], reader.device)
        for place, other in enumerate(other_sets)
    ]
    if only_means:
        yield FeatureSource([reader.means() for reader in readers], patients)
        return
    with ExitStack() as opened:
        sets = []
        for reader in readers:
            memory = resources.memory * reader.values / sum(other.values for other in readers)
            sets.append(opened.enter_context(reader.patches(views=views, memory=memory, scratch=resources.scratch)))
            sets[-1].coords = reader.coords() if head.uses_coords else None
        yield FeatureSource(sets, patients)
