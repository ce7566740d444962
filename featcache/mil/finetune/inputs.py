"""What the tuned layers are fed: cached pixels, or what the frozen layers made of them."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor

from featcache.cache.pixels import decode_image
from featcache.cache.store import FeatureSet
from featcache.encoders.spec import Stain
from featcache.mil.data.bags import Indices
from featcache.mil.data.cohort import Patient
from featcache.progress import progress_bar
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.deferred import deferred
from featcache_stats.common.files import naming

if TYPE_CHECKING:
    from featcache.encoders import stain as staining
else:
    staining = deferred("featcache.encoders.stain")

_MOST_READERS = 8


class Inputs(Protocol):
    """The patches of a cohort, numbered through its bags in turn."""

    def __getitem__(self, patches: Indices, /) -> Tensor: ...


class CachedPixels:
    """(n, h, w, 3) uint8 from the cache, stain-normalised as the set's features were.

    The JPEG files are first copied to a local one: training wants single patches of many slides, many times over,
    and each read from a cache costs a millisecond on a disk and far more on object storage.
    """

    def __init__(self, feature_set: FeatureSet, patients: Sequence[Patient], stain: Stain) -> None:
        slides = [slide for patient in patients for slide in patient.slides]
        lengths = [0]

        def files() -> Iterator[Tensor]:
            with progress_bar("Reading", total=len(slides), unit="slide") as bar:
                for slide in slides:
                    kept = feature_set.pixels(slide.id)
                    encoded = kept.encoded(np.searchsorted(kept.rows, slide.rows))
                    lengths.extend(map(len, encoded))
                    yield torch.from_numpy(np.concatenate(encoded))
                    bar.update()

        self._bytes = spooled(files()).numpy()
        self._starts = np.cumsum(lengths)
        self._stain = stain

    def __getitem__(self, patches: Indices) -> Tensor:
        files = (self._bytes[self._starts[patch] : self._starts[patch + 1]] for patch in patches)
        pixels = np.stack([decode_image(file) for file in files])
        if self._stain != "none":
            pixels = staining.normalize_stain(pixels, self._stain)
        return torch.from_numpy(pixels)


def spooled(parts: Iterable[Tensor]) -> Tensor:
    """Join tensors in a nameless temporary file and map it, so that memory need not hold them."""
    with naming(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        for part in parts:
            file.write(part.cpu().contiguous().view(torch.uint8).numpy().data)
        file.flush()
        return torch.from_numpy(np.memmap(file, np.uint8, mode="r+")).view(part.dtype).view(-1, *part.shape[1:])


def read_ahead(inputs: Inputs, requests: Iterable[Indices], device: torch.device) -> Iterator[Tensor]:
    """Yield the inputs of each request on the device, while threads read and decode the next ones."""

    def read(patches: Indices) -> Tensor:
        return inputs[patches].pin_memory() if device.type == "cuda" else inputs[patches]

    readers = min(usable_cpus(), _MOST_READERS)
    waiting: deque[Future[Tensor]] = deque()
    with ThreadPoolExecutor(readers) as pool:
        for patches in requests:
            waiting.append(pool.submit(read, patches))
            if len(waiting) > readers:
                yield waiting.popleft().result().to(device, non_blocking=device.type == "cuda")
        while waiting:
            yield waiting.popleft().result().to(device, non_blocking=device.type == "cuda")
