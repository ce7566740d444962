"""Counting the pairs of patients that a score puts in the right order: the compiled part of the C-index and AUC."""

import numpy as np
from numba import njit

from featcache_stats.common.arrays import Floats, Ints


def count_pairs(rank: Ints, risk: Floats, cases: Floats, controls: Floats, strata: Ints | None = None) -> Floats:
    """Weigh the pairs in which a case has a lower `rank` than a control: those where its risk is higher, and all.

    `rank` is (n,), from 0. `cases` and `controls` are weights, (..., draws, n). `risk` is (draws, n), or (n,) for all
    draws. Equal risks count half. The result is (2, ..., draws), and a draw costs O(n log n).
    """
    shape = np.atleast_2d(cases).shape[:-1]
    if not len(rank):
        return np.zeros((2, *shape))
    risk, cases, controls = (
        np.require(values, float, ["C", "W"]).reshape(-1, len(rank)) for values in (risk, cases, controls)
    )
    layout = _layout(rank, np.zeros(len(rank), np.int64) if strata is None else strata)
    counts = np.empty((2, len(cases)))
    _count(layout, risk, np.argsort(risk, axis=1), cases, controls, np.empty(layout[2].max() + 1), counts)
    counts[0, np.resize(np.isnan(risk).any(axis=1), len(cases))] = np.nan  # sorting would rank it highest
    return counts.reshape(2, *shape)


def _layout(rank: Ints, strata: Ints) -> Ints:
    """Give each stratum a Fenwick tree in one array. Rows: a patient's place in their tree, its start, its end."""
    width = rank.max() + 1
    keys, position = np.unique(strata * width + (width - 1 - rank), return_inverse=True)
    start, end = (np.searchsorted(keys, first * width) for first in (strata, strata + 1))
    return np.stack([position - start, start, end]).astype(np.int64)


@njit(cache=True, nogil=True)
def _before(tree: Floats, start: int, place: int) -> float:
    """The weight at lower places of the Fenwick tree that follows `start`."""
    total = 0.0
    while place > 0:
        total += tree[start + place]
        place &= place - 1
    return total


@njit(cache=True, nogil=True, error_model="numpy")
def _count(
    layout: Ints, risks: Floats, orders: Ints, cases: Floats, controls: Floats, tree: Floats, counts: Floats
) -> None:
    n = layout.shape[1]
    for draw in range(len(cases)):
        row = draw % len(risks)
        for node in range(len(tree)):
            tree[node] = 0.0
        right = 0.0
        start = 0
        # Patients enter the tree by rising risk. A case counts it before and after those of equal risk enter.
        while start < n:
            stop = start + 1
            while stop < n and risks[row, orders[row, stop]] == risks[row, orders[row, start]]:
                stop += 1
            for entered in range(2):
                for position in range(start, stop):
                    patient = orders[row, position]
                    if cases[draw, patient] > 0:
                        right += cases[draw, patient] * _before(tree, layout[1, patient], layout[0, patient])
                for position in range(start if entered == 0 else stop, stop):
                    patient = orders[row, position]
                    weight = controls[draw, patient]
                    if weight > 0:
                        offset = layout[1, patient]
                        size = layout[2, patient] - offset
                        node = layout[0, patient] + 1
                        while node <= size:
                            tree[offset + node] += weight
                            node += node & -node
            start = stop
        pairs = 0.0
        for patient in range(n):
            if cases[draw, patient] > 0:
                pairs += cases[draw, patient] * _before(tree, layout[1, patient], layout[0, patient])
        counts[0, draw] = right / 2
        counts[1, draw] = pairs
