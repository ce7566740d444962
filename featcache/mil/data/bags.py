"""The one interface through which training and prediction get patch features, and its two plain forms."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import IO, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Indices = NDArray[np.intp]
CPU = torch.device("cpu")
CACHED_VALUES = 2**19  # so many are still in the CPU's cache when they are converted to float32


@dataclass(frozen=True)
class Pick:
    """The patches of one step: patch `rows[i]` of bag `bags[i]`. Those of a bag are adjacent and in its order."""

    bags: Indices
    rows: Indices
    draws: NDArray[np.float64] | None = None  # from 0 to 1 for each patch, when it is to be augmented


class Bags(ABC):
    """The patches of a cohort, a bag for each patient."""

    encoder: nn.Module | None = None  # what makes the features, if it is to be trained along with the head
    coords: NDArray[np.float32] | None = None  # (patches, 2) through all the bags in turn, if the head needs them

    def __init__(self, sizes: Sequence[int], width: int, device: torch.device) -> None:
        self.sizes: Indices = np.asarray(sizes, dtype=np.intp)
        self.width = width
        self.device = device

    @abstractmethod
    def features(self, picks: Iterable[Pick]) -> Iterator[Tensor]:
        """Yield (patches, width) float32 on the device for each pick. Later picks may be fetched ahead."""

    def coords_of(self, pick: Pick) -> NDArray[np.float32] | None:
        if self.coords is None:
            return None
        return self.coords[(np.cumsum(self.sizes) - self.sizes)[pick.bags] + pick.rows]

    def weights(self) -> dict[str, Tensor]:
        """Return what the run must keep to make these features again."""
        return {}

    def as_stored(self, bag: int) -> Tensor:
        """Return every patch of a bag on the CPU, with no copy where that is possible, and so perhaps as float16."""
        size = self.sizes[bag]
        return next(self.features([Pick(np.full(size, bag), np.arange(size))])).cpu()

    def whole(self) -> Iterator[Tensor]:
        """Yield every patch of each bag in turn."""
        return self.features(Pick(np.full(size, bag), np.arange(size)) for bag, size in enumerate(self.sizes))


class StoredBags(Bags):
    """Bags that lie end to end in one array of vectors. With `views`, each patch has that many, the plain one first."""

    def __init__(self, sizes: Sequence[int], width: int, device: torch.device, views: int) -> None:
        super().__init__(sizes, width, device)
        self.views = views
        self.starts = (np.cumsum(self.sizes) - self.sizes) * views

    def _vectors(self, pick: Pick) -> Indices:
        """Locate the picked vectors within their bags."""
        view = 0 if pick.draws is None else (pick.draws * self.views).astype(np.intp)
        return pick.rows * self.views + view


class MemoryBags(StoredBags):
    """Features held in memory, and on the GPU if they take less than half of what is free there."""

    def __init__(self, values: Tensor, sizes: Sequence[int], device: torch.device, views: int = 1) -> None:
        super().__init__(sizes, values.shape[1], device, views)
        fits = device.type == "cuda" and 2 * values.nbytes < torch.cuda.mem_get_info(device)[0]
        self._values = values.to(device) if fits else values

    @classmethod
    def of(cls, arrays: Sequence[NDArray[Any]], device: torch.device = CPU) -> Self:
        """Hold a list of (patches, width) arrays."""
        return cls(torch.from_numpy(np.concatenate(arrays)), [len(array) for array in arrays], device)

    def features(self, picks: Iterable[Pick]) -> Iterator[Tensor]:
        for pick in picks:
            index = torch.from_numpy(self.starts[pick.bags] + self._vectors(pick)).to(self._values.device)
            yield self._gathered(index).to(self.device).float()

    def _gathered(self, index: Tensor) -> Tensor:
        if self.device.type != "cpu" or len(index) * self.width <= CACHED_VALUES:
            return self._values.index_select(0, index)
        rows = -(-CACHED_VALUES // self.width)
        values = torch.empty(len(index), self.width)
        for part, wanted in zip(values.split(rows), index.split(rows), strict=True):
            part.copy_(self._values.index_select(0, wanted))
        return values

    def as_stored(self, bag: int) -> Tensor:
        return self._values[self.starts[bag] :: self.views][: self.sizes[bag]].cpu()


class FileBags(StoredBags):
    """Features in an open file of float16. A bag is mapped only while it is read, so memory does not grow."""

    def __init__(self, file: IO[bytes], sizes: Sequence[int], width: int, device: torch.device, views: int) -> None:
        super().__init__(sizes, width, device, views)
        self._file = file

    def _mapped(self, bag: int) -> NDArray[np.float16]:
        """Map a bag's vectors for as long as the array lives."""
        start = int(self.starts[bag]) * self.width * 2
        lead = start % mmap.ALLOCATIONGRANULARITY
        length = lead + int(self.sizes[bag]) * self.views * self.width * 2
        mapped = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_COPY, offset=start - lead)
        return np.frombuffer(mapped, np.float16, offset=lead).reshape(-1, self.width)

    def as_stored(self, bag: int) -> Tensor:
        return torch.from_numpy(self._mapped(bag)[:: self.views])

    def features(self, picks: Iterable[Pick]) -> Iterator[Tensor]:
        for pick in picks:
            vectors = self._vectors(pick)
            values = np.empty((len(vectors), self.width), np.float16)
            edges = [0, *(np.flatnonzero(np.diff(pick.bags)) + 1), len(vectors)]
            for first, last in pairwise(edges):
                self._mapped(pick.bags[first]).take(vectors[first:last], 0, values[first:last], mode="clip")
            yield torch.from_numpy(values).to(self.device).float()


class BagSubset(Bags):
    """Those of a larger cohort's bags that are at `places`."""

    def __init__(self, bags: Bags, places: Sequence[int]) -> None:
        self._bags = bags
        self._places = np.asarray(places)
        super().__init__(bags.sizes[self._places].tolist(), bags.width, bags.device)

    def features(self, picks: Iterable[Pick]) -> Iterator[Tensor]:
        return self._bags.features(replace(pick, bags=self._places[pick.bags]) for pick in picks)

    def as_stored(self, bag: int) -> Tensor:
        return self._bags.as_stored(self._places[bag])

    def coords_of(self, pick: Pick) -> NDArray[np.float32] | None:
        return self._bags.coords_of(replace(pick, bags=self._places[pick.bags]))


def averaged(bags: Bags) -> Bags:
    """Replace each bag by one patch, its mean."""
    if bags.sizes.max() == 1:
        return bags
    # Filled in place: small results kept between large temporaries would stop the heap from being reused.
    means = torch.empty(len(bags.sizes), bags.width, device=bags.device)
    with torch.no_grad():
        for place, features in enumerate(bags.whole()):
            means[place] = features.mean(0)
    return MemoryBags(means, [1] * len(means), bags.device)
