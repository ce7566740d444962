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
# One more call of a head costs about as much as this many patches of padding.
PADDING_OF_A_CALL = 600


@dataclass(frozen=True)
class BatchPlan:
    """For each of a group's `g` models, `b` bags of up to `k` patches."""

    patients: Indices  # (g, b)
    mask: NDArray[np.bool_]  # (g, b, k)
    pick: Pick


@dataclass(frozen=True)
class BagBatch:
    """A planned batch on the device, padded with zeros."""

    patients: Tensor  # (g, b)
    features: Tensor  # (g, b, k, d)
    mask: Tensor  # (g, b, k)
    coords: Tensor | None  # (g, b, k, 2)


def batch_patches(bags: Bags) -> int:
    """Return how many patches to give the device at once."""
    return max(1, (CPU_BATCH_VALUES if bags.device.type == "cpu" else GPU_BATCH_VALUES) // bags.width)


def _uniform(rngs: Sequence[Generator], wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.concatenate([rng.random(count) for rng, count in zip(rngs, wanted.sum((1, 2)), strict=True)])


def sample(
    bags: Bags, patients: Indices, limit: int | None, rngs: Sequence[Generator] = (), *, augment: bool = False
) -> BatchPlan:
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
    return BatchPlan(patients, mask, Pick(owners[mask], rows[mask], _uniform(rngs, mask) if augment else None))


def shuffled(patients: Indices, size: int, rngs: Sequence[Generator]) -> Iterator[Indices]:
    """Go through each model's (g, n) patients for ever, in a new order each time, at most `size` at a step."""
    while True:
        order = np.stack([rng.permutation(row) for rng, row in zip(rngs, patients, strict=True)])
        yield from np.array_split(order, -(-order.shape[1] // size), axis=1)


def in_turn(bags: Bags, patients: Indices, limit: int | None, *, tight: bool = False) -> Iterator[BatchPlan]:
    """Go through each model's (g, n) patients once, with the same patches every time, in batches of a bounded size.

    `tight` is for patients who are sorted by size, and also ends a batch before it holds much padding.
    """
    longest = np.minimum(bags.sizes[patients].max(0), limit or bags.sizes.max()).tolist()
    room = batch_patches(bags) // len(patients)
    first = 0
    widest = 0
    for column, length in enumerate(longest):
        padding = sum(length - shorter for shorter in longest[first:column]) if length > widest else 0
        widest = max(widest, length)
        if column > first and (widest * (column + 1 - first) > room or (tight and padding > 2 * PADDING_OF_A_CALL)):
            yield sample(bags, patients[:, first:column], limit)
            first = column
            widest = length
    yield sample(bags, patients[:, first:], limit)


def by_length(plan: BatchPlan) -> list[BatchPlan]:
    """Divide one model's batch into batches of bags of like length, where that saves enough padding."""
    lengths = plan.mask[0].sum(-1)
    order = np.argsort(-lengths, kind="stable")
    saved = (lengths.max() - lengths[order]) * np.arange(len(order), 0, -1)  # by a cut before each bag
    if saved.max() <= PADDING_OF_A_CALL:
        return [plan]
    pieces = []
    for columns in map(np.sort, np.split(order, [saved.argmax()])):
        taken = np.isin(np.arange(len(order)), columns).repeat(lengths)
        pick = plan.pick
        part = Pick(pick.bags[taken], pick.rows[taken], None if pick.draws is None else pick.draws[taken])
        pieces += by_length(BatchPlan(plan.patients[:, columns], plan.mask[:, columns, : lengths[columns].max()], part))
    return pieces


def _padded(values: Tensor, mask: NDArray[np.bool_]) -> Tensor:
    if len(values) < mask.size:
        places = torch.from_numpy(np.flatnonzero(mask)).to(values.device)
        values = values.new_zeros(mask.size, values.shape[1]).index_copy_(0, places, values)
    return values.view(*mask.shape, -1)


def fetch(bags: Bags, plans: Iterable[BatchPlan]) -> Iterator[BagBatch]:
    """Yield the batch of each plan."""
    plans, ahead = tee(plans)
    for plan, features in zip(plans, bags.features(plan.pick for plan in ahead), strict=True):
        coords = bags.coords_of(plan.pick)
        yield BagBatch(
            patients=torch.tensor(plan.patients, device=bags.device),
            features=_padded(features, plan.mask),
            mask=torch.from_numpy(plan.mask).to(bags.device),
            coords=None if coords is None else _padded(torch.from_numpy(coords).to(bags.device), plan.mask),
        )
