"""The share of pairs of patients that a score puts in the right order: the C-index, the AUC and their weighted kin."""

import numpy as np
from numba import njit

from featcache_stats.common.arrays import Floats, Ints


def count_pairs(rank: Ints, risk: Floats, cases: Floats, controls: Floats) -> Floats:
    """Weigh the pairs in which a case has a lower `rank` than a control: those where its risk is higher, and all.

    `rank` is (n,), from 0. `cases` and `controls` are weights, (draws, n). `risk` is (draws, n), or (n,) for all draws.
    Equal risks count half. The result is (2, draws), and a draw costs O(n log n).
    """
    risk, cases, controls = (np.require(np.atleast_2d(each), float, ["C", "W"]) for each in (risk, cases, controls))
    counts = np.empty((2, len(cases)))
    place = (rank.max(initial=0) - rank).astype(np.int64)
    _count(place, risk, np.argsort(risk, axis=1), cases, controls, np.empty(place.max(initial=0) + 2), counts)
    return counts


@njit(cache=True, nogil=True)
def _before(tree: Floats, place: int) -> float:
    """The weight at lower places of a Fenwick tree."""
    total = 0.0
    while place > 0:
        total += tree[place]
        place &= place - 1
    return total


@njit(cache=True, nogil=True, error_model="numpy")
def _count(
    place: Ints, risks: Floats, orders: Ints, cases: Floats, controls: Floats, tree: Floats, counts: Floats
) -> None:
    n = len(place)
    for draw in range(len(cases)):
        row = draw % len(risks)
        for node in range(len(tree)):
            tree[node] = 0.0
        right, pairs, start = 0.0, 0.0, 0
        # Patients enter the tree by rising risk. A case counts it before and after those of equal risk enter.
        while start < n:
            stop = start + 1
            while stop < n and risks[row, orders[row, stop]] == risks[row, orders[row, start]]:
                stop += 1
            for entered in range(2):
                for position in range(start, stop):
                    patient = orders[row, position]
                    if cases[draw, patient] > 0:
                        right += cases[draw, patient] * _before(tree, place[patient])
                for position in range(start if entered == 0 else stop, stop):
                    patient = orders[row, position]
                    node = place[patient] + 1
                    while node < len(tree) and controls[draw, patient] > 0:
                        tree[node] += controls[draw, patient]
                        node += node & -node
            start = stop
        for patient in range(n):
            if cases[draw, patient] > 0:
                pairs += cases[draw, patient] * _before(tree, place[patient])
        counts[0, draw], counts[1, draw] = right / 2, pairs
