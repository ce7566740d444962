"""Bags that a user holds in memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from featcache.mil.data.bags import Bags, MemoryBags
from featcache.mil.data.positions import grid_step, side_by_side_coords
from featcache.mil.data.selection import fixed_shuffle
from featcache_stats.common.arrays import Ints
from featcache_stats.common.errors import DataError, UsageError


@dataclass(frozen=True, eq=False)
class ArrayBag:
    features: NDArray[Any]  # (n, d), float16 or float32
    coords: NDArray[Any] | None  # (n, 2)

    def order(self, *, spatial: bool) -> Ints:
        """Order the patches as a cached slide's are."""
        if not spatial:
            return fixed_shuffle(len(self.features))
        return np.arange(len(self.features)) if self.coords is None else np.lexsort(self.coords.T)


def _array(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values if values.dtype == torch.float16 else values.float()
    try:
        array = np.asarray(values)
        with np.errstate(over="ignore"):
            array = array if array.dtype == np.float16 else array.astype(np.float32, copy=False)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be an array of numbers") from None
    if not np.isfinite(array).all():
        raise DataError(f"{name} holds NaN or infinity; drop those patches")
    return array


def array_bag(bag: Any, name: str = "bag", *, width: int | None = None, coords: Any = None) -> ArrayBag:
    """Check a (patches, features) array, or a mapping with `features` and perhaps `coords`."""
    if isinstance(bag, Mapping) and "features" in bag:
        coords = bag.get("coords") if coords is None else coords
        bag = bag["features"]
    features = _array(bag, name)
    if features.ndim != 2 or not features.size:
        raise UsageError(f"{name} has the shape {features.shape}; a bag is a (patches, features) array with a patch")
    if width not in (None, features.shape[1]):
        raise DataError(f"{name} has {features.shape[1]} features a patch, not {width}; use one encoder throughout")
    if coords is not None:
        coords = _array(coords, f"the coords of {name}").astype(float)
        if coords.shape != (len(features), 2):
            raise UsageError(f"the coords of {name} have the shape {coords.shape}, not {(len(features), 2)}")
    return ArrayBag(features, coords)


def array_bags(bags: Iterable[Any], name: str = "bags", *, width: int | None = None) -> list[ArrayBag]:
    """Check several bags, which must be of one width."""
    if getattr(bags, "ndim", None) == 2:
        raise UsageError(f"{name} must be a list of (patches, features) arrays; put a single bag in a list")
    checked = []
    for index, bag in enumerate(bags):
        checked.append(array_bag(bag, f"{name}[{index}]", width=width))
        width = checked[0].features.shape[1]
    if not checked:
        raise UsageError(f"{name} holds no bag")
    return checked


def training_sets(bags: Iterable[Any], name: str) -> list[list[ArrayBag]]:
    """Check the bags to train on, which are of as many feature sets as the first patient has bags in a tuple."""
    patients = bags if hasattr(bags, "ndim") else list(bags)
    first = next(iter(patients), ())
    is_several = isinstance(first, tuple) and first and (isinstance(first[0], Mapping) or np.ndim(first[0]) == 2)
    return bags_by_set(patients, [None] * (len(first) if is_several else 1), name)


def bags_by_set(bags: Iterable[Any], widths: Sequence[int | None], name: str = "bags") -> list[list[ArrayBag]]:
    """Check the bags of a model with sets of these `widths`. Of several sets, each patient has a tuple of bags."""
    if len(widths) == 1:
        return [array_bags(bags, name, width=widths[0])]
    patients = list(bags)
    if not all(isinstance(own, tuple | list) and len(own) == len(widths) for own in patients):
        raise UsageError(
            f"this model combines {len(widths)} feature sets, so give each patient as a tuple of {len(widths)} "
            "(patches, features) arrays, in the order of training"
        )
    return [
        array_bags([own[place] for own in patients], f"set {place} of {name}", width=width)
        for place, width in enumerate(widths)
    ]


def in_memory(
    bags: Sequence[ArrayBag], device: torch.device, *, spatial: bool, with_coords: bool, only_means: bool = False
) -> Bags:
    """Put the bags in the form that training and scoring take."""
    if only_means:
        return MemoryBags.of(
            [bag.features.mean(0, np.float64, keepdims=True).astype(np.float32) for bag in bags], device
        )
    orders = [bag.order(spatial=spatial) for bag in bags]
    held = MemoryBags.of([bag.features[order] for bag, order in zip(bags, orders, strict=True)], device)
    if with_coords:
        positions = []
        for bag, order in zip(bags, orders, strict=True):
            if bag.coords is None:
                raise UsageError('this head needs positions, so give each bag as {"features": ..., "coords": ...}')
            positions.append(side_by_side_coords([bag.coords[order] / grid_step(bag.coords)]))
        held.coords = np.concatenate(positions)
    return held
