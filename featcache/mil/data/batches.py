"""Choosing the patients and patches of each step, and fetching them as padded tensors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from featcache.mil.data.bags import Bags, Indices, Pick

# Feature values in one batch, 8 MB as float32. More would fall out of a CPU's cache; a GPU needs more to be busy.
CPU_BATCH_VALUES = 2**21
GPU_BATCH_VALUES = 2**27


@dataclass(frozen=True)
class Batch:
    """For each of a group's `g` models, `b` bags of up to `k` patches."""

    patients: Indices  # (g, b)
    mask: NDArray[np.bool_]  # (g, b, k)
    pick: Pick


def batch_patches(bags: Bags) -> int:
    """Return how many patches to give the device at once."""
    return max(1, (CPU_BATCH_VALUES if bags.device.type == "cpu" else GPU_BATCH_VALUES) // bags.width)


def _uniform(rngs: Sequence[Generator], wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.concatenate([rng.random(count) for rng, count in zip(rngs, wanted.sum((1, 2)), strict=True)])


def sample(
    bags: Bags, patients: Indices, limit: int | None, rngs: Sequence[Generator] = (), *, augment: bool = False
) -> Batch:
    """Take up to `limit` patches of each bag, one from each of that many equal stretches of it.

    With a generator for each model the patch is a random one of its stretch, and without it is the first.
    """
    sizes = bags.sizes[patients][..., None]
    count = min(limit or sizes.max(), sizes.max())
    places = np.arange(count)
    mask = places < sizes
    offsets = np.zeros(mask.shape)
    if rngs and count < sizes.max():
        thinned = mask & (sizes > count)
        offsets[thinned] = _uniform(rngs, thinned)
    rows = np.minimum((places + offsets) * np.maximum(sizes / count, 1), sizes - 1).astype(np.intp)
    owners = np.broadcast_to(patients[..., None], mask.shape)
    return Batch(patients, mask, Pick(owners[mask], rows[mask], _uniform(rngs, mask) if augment else None))


def shuffled(patients: Indices, size: int, rngs: Sequence[Generator]) -> Iterator[Indices]:
    """Go through each model's (g, n) patients for ever, in a new order each time, at most `size` at a step."""
    while True:
        order = np.stack([rng.permutation(each) for rng, each in zip(rngs, patients, strict=True)])
        yield from np.array_split(order, -(-order.shape[1] // size), axis=1)


def in_turn(bags: Bags, patients: Indices, limit: int | None) -> Iterator[Batch]:
    """Go through each model's (g, n) patients once, with the same patches every time, in batches of a bounded size."""
    longest = np.minimum(bags.sizes[patients].max(0), limit or bags.sizes.max()).tolist()
    room = batch_patches(bags) // len(patients)
    first, widest = 0, 0
    for column, length in enumerate(longest):
        widest = max(widest, length)
        if column > first and widest * (column + 1 - first) > room:
            yield sample(bags, patients[:, first:column], limit)
            first, widest = column, length
    yield sample(bags, patients[:, first:], limit)


def fetch(bags: Bags, batches: Iterable[Batch]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each batch's (g, b) patients, (g, b, k, d) features and (g, b, k) mask, on the device."""
    ours, theirs = tee(batches)
    for batch, patches in zip(ours, bags.features(each.pick for each in theirs), strict=True):
        mask = torch.from_numpy(batch.mask).to(bags.device)
        if len(patches) < batch.mask.size:
            places = torch.from_numpy(np.flatnonzero(batch.mask)).to(bags.device)
            patches = patches.new_zeros(batch.mask.size, bags.width).index_copy_(0, places, patches)
        yield torch.tensor(batch.patients, device=bags.device), patches.view(*mask.shape, -1), mask
