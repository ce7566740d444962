"""Reading one slide's features as other tools write them."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from featcache_stats.common.errors import SlideError

HDF5_SUFFIXES = (".h5", ".hdf5")
TENSOR_SUFFIXES = (".pt", ".pth")
FEATURE_KEYS = ("features", "feats")
MAX_VALUES = 2**31  # half a million patches of 4,096 features


@dataclass(frozen=True)
class ForeignSlide:
    features: NDArray[Any]  # (n, d)
    coords: NDArray[Any] | None  # (n, 2)
    attributes: Mapping[str, Any]  # of the file and its datasets together

    @property
    def encoder(self) -> str | None:
        named = self.attributes.get("encoder", self.attributes.get("extractor"))
        return named if isinstance(named, str) else None

    def number(self, *names: str) -> float | None:
        """Return the first of these attributes that is a positive number."""
        values = (self.attributes.get(name) for name in names)
        return next((float(each) for each in values if isinstance(each, int | float) and 0 < each < 1e9), None)

    @property
    def microns(self) -> float | None:
        """A patch's side in microns, if the coordinates are microns too, as STAMP's are."""
        return self.number("tile_size" if self.attributes.get("unit") == "um" else "tile_size_um", "tile_size_um")


def _feature_key(names: Any) -> str:
    for key in FEATURE_KEYS:
        if key in names:
            return key
    raise SlideError(f'it has no "features" or "feats", only {", ".join(map(str, names)) or "nothing"}')


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_hdf5(path: Path) -> tuple[Any, Any, dict[str, Any]]:
    with h5py.File(path, "r") as file:
        datasets = [file[key] for key in (_feature_key(file), "coords") if key in file]
        for dataset in datasets:
            if not isinstance(dataset, h5py.Dataset) or (dataset.size or 0) > MAX_VALUES:
                raise SlideError(f"{dataset.name} is not an array of at most {MAX_VALUES:,} numbers")
            if dataset.size and dataset.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED and _has_gaps(dataset):
                raise SlideError(f"{dataset.name} was never written to its end, so part of it would read as zeros")
        attributes = {key: _plain(value) for owner in (file, *datasets) for key, value in owner.attrs.items()}
        return datasets[0][()], datasets[1][()] if len(datasets) > 1 else None, attributes


def _has_gaps(dataset: h5py.Dataset) -> bool:
    if dataset.chunks is None:
        return True
    return bool(dataset.id.get_num_chunks() < np.ceil(np.divide(dataset.shape, dataset.chunks)).prod())


def _read_tensors(path: Path) -> tuple[Any, Any, dict[str, Any]]:
    import torch

    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise SlideError("it holds more than plain tensors, and loading it could run code; save a tensor") from None
    found = (stored[_feature_key(stored)], stored.get("coords")) if isinstance(stored, dict) else (stored, None)
    features, coords = (each.detach().double().numpy() if torch.is_tensor(each) else each for each in found)
    return features, coords, {}


def _matrix(values: Any, name: str) -> NDArray[Any]:
    matrix = np.asarray(values)
    if matrix.ndim == 3 and len(matrix) == 1:  # a leading batch axis
        matrix = matrix[0]
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "fiu":
        raise SlideError(f"its {name} are {matrix.dtype} of shape {matrix.shape}, not a row of numbers for each patch")
    return np.atleast_2d(matrix)


def read_foreign(path: Path) -> ForeignSlide:
    try:
        features, coords, attributes = (_read_hdf5 if path.suffix.lower() in HDF5_SUFFIXES else _read_tensors)(path)
    except (OSError, RuntimeError, EOFError, KeyError) as error:
        raise SlideError(f"it is damaged, or is not a {path.suffix} file ({type(error).__name__})") from None
    features = _matrix(features, "features")
    if not features.size:
        raise SlideError("it has no patches")
    if coords is not None:
        coords = _matrix(coords, "coords")
        if coords.shape != (len(features), 2):
            raise SlideError(f"it has {len(features):,} patches but coords of shape {coords.shape}")
        if not (np.abs(coords) < 1e8).all():
            raise SlideError("its coords hold NaN or values too large for a slide")
    return ForeignSlide(features, coords, attributes)
