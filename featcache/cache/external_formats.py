"""Reading one slide's features as other tools write them."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import SlideError

if TYPE_CHECKING:
    import torch
else:
    torch = deferred("torch")

HDF5_SUFFIXES = (".h5", ".hdf5")
TENSOR_SUFFIXES = (".pt", ".pth")
FEATURE_KEYS = ("features", "feats")
MAX_VALUES = 2**31  # half a million patches of 4,096 features
# STAMP 1 counted pixels of the slide after shrinking it, so that a step of 224 is 256 µm whatever the scanner.
OLD_STAMP_STEP = 224
OLD_STAMP_MICRONS = 256.0


@dataclass(frozen=True)
class ExternalSlide:
    features: NDArray[Any]  # (n, d)
    coords: NDArray[Any] | None  # (n, 2)
    attributes: Mapping[str, Any]  # of the file and its datasets together
    old_stamp: bool = False  # the coordinates were in the units of STAMP 1, and have been made microns

    @property
    def encoder(self) -> str | None:
        named = self.attributes.get("encoder", self.attributes.get("extractor"))
        return named if isinstance(named, str) else None

    def number(self, *names: str) -> float | None:
        """Return the first of these attributes that is a positive number."""
        values = (self.attributes.get(name) for name in names)
        return next((float(value) for value in values if isinstance(value, int | float) and 0 < value < 1e9), None)

    def integer(self, name: str) -> int | None:
        """Return an attribute that is a whole number, which may be zero or negative."""
        value = self.attributes.get(name)
        return round(value) if isinstance(value, int | float) and abs(value) < 1e9 else None

    @property
    def stated_microns(self) -> float | None:
        return self.number("tile_size" if self.attributes.get("unit") == "um" else "tile_size_um", "tile_size_um")

    @property
    def microns(self) -> float | None:
        """A patch's side in microns, if the coordinates are microns too, as STAMP's are."""
        return OLD_STAMP_MICRONS if self.old_stamp else self.stated_microns


class _Stored(NamedTuple):
    features: Any
    coords: Any
    attributes: dict[str, Any]
    stamp_layout: bool = False


def _feature_key(names: Any) -> str:
    for key in FEATURE_KEYS:
        if key in names:
            return key
    raise SlideError(f'it has no "features" or "feats", only {", ".join(map(str, names)) or "nothing"}')


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_hdf5(path: Path) -> _Stored:
    with h5py.File(path, "r") as file:
        datasets = [file[key] for key in (_feature_key(file), "coords") if key in file]
        for dataset in datasets:
            if not isinstance(dataset, h5py.Dataset) or (dataset.size or 0) > MAX_VALUES:
                raise SlideError(f"{dataset.name} is not an array of at most {MAX_VALUES:,} numbers")
            if dataset.size and dataset.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED and _has_gaps(dataset):
                raise SlideError(f"{dataset.name} was never written to its end, so part of it would read as zeros")
        attributes = {key: _plain(value) for owner in (file, *datasets) for key, value in owner.attrs.items()}
        coords = datasets[1][()] if len(datasets) > 1 else None
        return _Stored(datasets[0][()], coords, attributes, stamp_layout=_feature_key(file) == "feats")


def _has_gaps(dataset: h5py.Dataset) -> bool:
    if dataset.chunks is None:
        return True
    return bool(dataset.id.get_num_chunks() < np.ceil(np.divide(dataset.shape, dataset.chunks)).prod())


def _read_tensors(path: Path) -> _Stored:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise SlideError(
            "it holds more than plain tensors or is damaged, and loading it could run code; save a tensor"
        ) from None
    features, coords = (
        (stored[_feature_key(stored)], stored.get("coords")) if isinstance(stored, dict) else (stored, None)
    )
    return _Stored(_as_array(features), None if coords is None else _as_array(coords), {})


def _as_array(values: Any) -> NDArray[Any]:
    if not torch.is_tensor(values):
        return np.asarray(values)
    return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy(force=True)


def _matrix(values: Any, name: str) -> NDArray[Any]:
    matrix = np.asarray(values)
    if matrix.ndim == 3 and len(matrix) == 1:  # a leading batch axis
        matrix = matrix[0]
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "fiu":
        raise SlideError(f"its {name} are {matrix.dtype} of shape {matrix.shape}, not a row of numbers for each patch")
    return np.atleast_2d(matrix)


def _in_old_stamp_units(slide: ExternalSlide, coords: NDArray[Any]) -> bool:
    """Apply STAMP's own rule to one of its files: no unit is stated, and the grid's step is 224."""
    if slide.stated_microns or slide.number("patch_size_level0"):
        return False
    if stated := slide.number("tile_size"):
        return round(stated) == OLD_STAMP_STEP
    steps = np.concatenate([np.diff(np.unique(axis)) for axis in coords.T])
    if len(steps) and round(float(steps.min())) == OLD_STAMP_STEP:
        return True
    # A small biopsy may have no two patches side by side, but they still lie on the grid.
    has_stamp_traits = len(coords) < 10 or "extractor" in slide.attributes
    return has_stamp_traits and not (coords % OLD_STAMP_STEP).any()


def read_external(path: Path) -> ExternalSlide:
    try:
        stored = (_read_hdf5 if path.suffix.lower() in HDF5_SUFFIXES else _read_tensors)(path)
    except SlideError:
        raise
    except Exception as error:  # noqa: BLE001 - an odd file can make these parsers raise anything
        cause = f"it is damaged, or is not a {path.suffix} file with one array of features"
        raise SlideError(f"{cause} ({type(error).__name__})") from None
    features = _matrix(stored.features, "features")
    if not features.size:
        raise SlideError("it has no patches")
    slide = ExternalSlide(features, None, stored.attributes)
    if stored.coords is None:
        return slide
    coords = _matrix(stored.coords, "coords")
    if len(features) == 1 and len(coords) > 1 and coords.shape[1] == 2:
        return slide  # a slide encoder's one vector, which TRIDENT stores beside the positions of all patches
    if coords.shape != (len(features), 2):
        raise SlideError(f"it has {len(features):,} patches but coords of shape {coords.shape}")
    if not (np.abs(coords) < 1e8).all():
        raise SlideError("its coords hold NaN or values too large for a slide")
    if stored.stamp_layout and _in_old_stamp_units(slide, coords):
        return replace(slide, coords=coords.astype(float) / OLD_STAMP_STEP * OLD_STAMP_MICRONS, old_stamp=True)
    return replace(slide, coords=coords)
