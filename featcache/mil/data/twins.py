"""Finding twins: slides that are one scan, told by their features.

Two scans share no patch, however alike their tissue is. So a slide's signature keeps a few of its patches, chosen in a
way that noise, order and sampling hardly change, and two slides are twins when those patches lie far nearer to each
other than to any other patch of either slide or of the cohort.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

# Runs store signatures, so a change to these two, to the projection or to the digest changes their format.
_PATCHES = 32
_WIDTH = 16
SIGNATURE = np.dtype(
    [
        ("digest", "<u8"),  # of all features; 0 where there are too few values to tell scans apart
        ("patches", "<f4", (_PATCHES, _WIDTH)),  # randomly projected
        ("spacing", "<f4", (_PATCHES,)),  # from each to the nearest other patch of its slide; NaN past the last
    ]
)
Signatures = NDArray[np.void]

_FEWEST_VALUES = 8
_SEARCH_WIDTH = 8  # a k-d tree is slow in more dimensions
_NEIGHBOURS = 13  # a patch that this many slides have is common, as blank glass is
_NEAR = 0.4  # of the distance to other patches; under a half, so that a patch matches at most one of a slide
_RESOLUTION = 2.0**-12  # of float16, in which a cache holds features
_MAX_DIMENSION = 10
_FEWEST_MATCHES = 3
_LOG_ODDS = 14  # against a chance pair anywhere in a cohort: about a million to one
_SAMPLE = 10_000  # patches from which a cohort's axes and dimension are estimated
_BLOCK = 512  # slides
_ROWS_AT_ONCE = 512  # of a bag, which then stay in the CPU's cache as float32


def signature(features: ArrayLike) -> Signatures:
    """Summarise a slide's (patches, features) array in 2 kB. `np.stack` joins the signatures of several slides."""
    bag = np.asarray(features)
    result = np.zeros((), SIGNATURE)
    result["spacing"] = np.nan
    if not len(bag):
        return result
    projected = np.empty((len(bag), _PATCHES), np.float32)
    bit_sums = np.zeros(bag.shape[1], "<u8")  # of each feature, so that the order of rows does not matter
    for start in range(0, len(bag), _ROWS_AT_ONCE):
        # torch converts float16 ten times as fast as NumPy.
        rows = torch.from_numpy(np.array(bag[start : start + _ROWS_AT_ONCE], order="C")).float().numpy()
        projected[start : start + len(rows)] = rows @ _projection(bag.shape[1])
        bit_sums += rows.view(np.uint32).sum(axis=0, dtype=np.uint64)
    chosen = _extreme_rows(projected)
    patches = projected[chosen, :_WIDTH]
    distances = cdist(patches, projected[:, :_WIDTH])
    distances[np.arange(len(chosen)), chosen] = np.inf
    if len(np.unique(bag.flat[:4096].astype(np.float32))) >= _FEWEST_VALUES:
        result["digest"] = int.from_bytes(hashlib.blake2b(bit_sums.tobytes(), digest_size=8).digest())
    result["patches"][: len(chosen)] = patches
    result["spacing"][: len(chosen)] = distances.min(axis=1)
    return result


def find_twins(signatures: Signatures, patients: Sequence[Any] | NDArray[Any] | None = None) -> list[list[int]]:
    """Return the groups of slides that are one scan, as positions in `signatures`.

    With each slide's patient, return only the groups that span several patients.
    """
    count = len(signatures)
    if count < 2:
        return []
    slides, twins = np.array([pair[:2] for pair in _twin_pairs(signatures, signatures)] or [(0, 0)]).T
    _, scans = connected_components(coo_array((np.ones(len(slides)), (slides, twins)), (count, count)), directed=False)
    groups: dict[int, list[int]] = {}
    for slide, scan in enumerate(scans):
        groups.setdefault(scan, []).append(slide)
    owners = list(range(count) if patients is None else patients)
    return [group for group in groups.values() if len({owners[slide] for slide in group}) > 1]


def match_twins(new: Signatures, known: Signatures) -> NDArray[np.intp]:
    """Return, for each new slide, the position of its twin among the known ones, or -1.

    Both must come from features of one recipe. A slide's answer does not depend on the other new slides.
    """
    matches = np.full(len(new), -1, np.intp)
    for slide, twin, _ in sorted(_twin_pairs(new, known), key=lambda pair: pair[2]):
        matches[slide] = twin
    return matches


@cache
def _projection(width: int) -> NDArray[np.float32]:
    # NumPy promises that this generator, unlike its newer ones, gives the same numbers in every release.
    return np.random.RandomState(0).standard_normal((width, _PATCHES)).astype(np.float32) / math.sqrt(width)


def _extreme_rows(projected: NDArray[np.float32]) -> list[int]:
    """For each direction, the farthest row not yet taken. As in MinHash, a sample that holds it chooses it too."""
    chosen: list[int] = []
    for heights in projected.T[: len(projected)].copy():
        heights[chosen] = -np.inf
        chosen.append(int(heights.argmax()))
    return chosen


def _twin_pairs(new: Signatures, known: Signatures) -> Iterator[tuple[int, int, float]]:
    """Yield a new slide, a known twin and the evidence. Given one array twice, a slide may be paired with itself."""
    by_digest = {digest: slide for slide, digest in enumerate(known["digest"].tolist()) if digest}
    for slide, digest in enumerate(new["digest"].tolist()):
        if digest in by_digest:
            yield slide, by_digest[digest], math.inf
    if _sizes(known).sum() < 4:  # too few to say what is near
        return
    index = _PatchIndex(known)
    needed = _LOG_ODDS + math.log(_NEIGHBOURS * len(known))
    for start in range(0, len(new), _BLOCK):
        for slide, twin, evidence in index.candidates(new[start : start + _BLOCK]):
            if evidence > needed:
                yield start + slide, twin, evidence


def _sizes(signatures: Signatures) -> NDArray[np.intp]:
    return np.asarray(np.count_nonzero(~np.isnan(signatures["spacing"]), axis=1))


def _flattened(signatures: Signatures) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.float32]]:
    """The slide, the values and the spacing of every patch."""
    present = ~np.isnan(signatures["spacing"]) & np.isfinite(signatures["patches"]).all(axis=2)
    return np.nonzero(present)[0], signatures["patches"][present], signatures["spacing"][present]


class _PatchIndex:
    """The patches of a cohort's signatures, searchable by distance."""

    def __init__(self, signatures: Signatures) -> None:
        self._sizes = _sizes(signatures)
        self._slides, self._patches, self._spacing = _flattened(signatures)
        sample = self._patches[:: 1 + len(self._patches) // _SAMPLE]
        self._axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_SEARCH_WIDTH:]
        self._tree = KDTree(self._patches @ self._axes, balanced_tree=False)
        self._dimension = _intrinsic_dimension(sample)

    def candidates(self, signatures: Signatures) -> Iterator[tuple[int, int, float]]:
        """Yield a slide, an indexed slide that shares enough patches with it, and the log odds against chance.

        Where patches fill d dimensions, one comes r times as near as the others with a probability of about r ** d.
        So features of few dimensions, in which near misses are common, need nearer or more matches.
        """
        sizes = _sizes(signatures)
        slides, patches, spacing = _flattened(signatures)
        neighbours, distances = self._neighbours(patches)
        others = np.minimum(np.minimum(spacing, distances.max(axis=1))[:, None], self._spacing[neighbours])
        rows, ranks = np.nonzero(distances < _NEAR * others)
        # Any of a slide's patches could have matched, which each match pays for.
        nearness = np.log(others[rows, ranks] / distances[rows, ranks])
        surprise = self._dimension * nearness - np.log(sizes[slides[rows]])
        keys = slides[rows] * len(self._sizes) + self._slides[neighbours[rows, ranks]]
        pairs, which, matches = np.unique(keys, return_inverse=True, return_counts=True)
        evidence = np.bincount(which, np.maximum(surprise, 0))
        first, second = np.divmod(pairs, len(self._sizes))
        enough = matches >= np.minimum(np.minimum(sizes[first], self._sizes[second]), _FEWEST_MATCHES)
        return zip(first[enough].tolist(), second[enough].tolist(), evidence[enough].tolist(), strict=True)

    def _neighbours(self, patches: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """Roughly the nearest indexed patches to each, and their distances, which are never below rounding error."""
        _, neighbours = self._tree.query(patches @ self._axes, min(_NEIGHBOURS, len(self._patches)), eps=1)
        distances = np.linalg.norm(self._patches[neighbours] - patches[:, None], axis=2)
        return np.asarray(neighbours), np.maximum(distances, _rounding(patches))


def _rounding(patches: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(_RESOLUTION * np.linalg.norm(patches, axis=1, keepdims=True) + 1e-12)


def _intrinsic_dimension(patches: NDArray[np.float32]) -> float:
    """The d dimensions that patches fill: twice as many neighbours lie within 2 ** (1 / d) times the distance."""
    probes = patches[:: 1 + len(patches) // 200]
    distances = np.sort(cdist(probes, patches), axis=1)
    outer = min(_NEIGHBOURS, len(patches) - 1)
    inner = outer // 2
    distinct = distances[distances[:, inner] > _rounding(probes)[:, 0]]
    if not len(distinct):
        return 1.0
    growth = float(np.median(np.log(distinct[:, outer] / distinct[:, inner]))) / math.log(outer / inner)
    return 1 / max(growth, 1 / _MAX_DIMENSION)
