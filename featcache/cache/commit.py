"""Writing one slide, whole or not at all."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.cache.arrays import write_array
from featcache.cache.claims import claim, live_claims
from featcache.cache.folder import Folder
from featcache.cache.marker import MARKER, from_marker, to_marker
from featcache.cache.ownership import slide_contents
from featcache.cache.pixels import encode_image
from featcache.cache.recipe import digest
from featcache.cache.slide import SlideData, SlideRecord
from featcache_stats.common.errors import SlideError

THUMBNAIL_QUALITY = 80


class _Array(NamedTuple):
    values: NDArray[Any]
    dtype: str
    attributes: dict[str, Any] | None = None


def _arrays(data: SlideData) -> dict[str, _Array]:
    arrays = {"features": _Array(data.features, "float16")}
    if data.coords is not None:
        arrays["coords"] = _Array(data.coords, "int32")
    if data.quality:
        names = sorted(data.quality)
        arrays["quality"] = _Array(
            np.column_stack([data.quality[name] for name in names]), "float32", {"columns": names}
        )
    if data.views is not None:
        arrays["views"] = _Array(data.views, "float16")
    if any(len(array.values) != len(data.features) for array in arrays.values()):
        raise SlideError("its arrays do not all have one row for each patch")
    if data.thumbnail is not None:
        encoded = np.frombuffer(encode_image(data.thumbnail, THUMBNAIL_QUALITY), np.uint8)
        arrays["thumbnail"] = _Array(encoded, "uint8", {"format": "jpeg"})
    if data.mask is not None:
        arrays["mask"] = _Array(data.mask, "bool")
    if data.pixels:
        index, content = data.pixels.arrays()
        arrays["pixel_index"] = _Array(index, "int64", {"columns": ["row", "start", "stop"]})
        arrays["pixels"] = _Array(content, "uint8", {"format": "jpeg"})
    return arrays


def _check_vectors(vectors: NDArray[Any]) -> None:
    if not vectors.size:
        raise SlideError("it has no patches")
    for start in range(0, len(vectors), 1024):
        with np.errstate(over="ignore"):
            finite = np.isfinite(vectors[start : start + 1024].astype(np.float16, copy=False)).all()
        if not finite:
            raise SlideError("its features hold NaN, infinity or values beyond float16's range of 65,504")


def _completed(record: SlideRecord, data: SlideData, arrays: dict[str, _Array]) -> SlideRecord:
    return replace(
        record,
        shapes={name: list(array.values.shape) for name, array in arrays.items()},
        quality={name: float(np.mean(values, dtype=np.float64)) for name, values in data.quality.items()},
        size=sum(array.values.size * np.dtype(array.dtype).itemsize for array in arrays.values()),
        damage=None,
    )


def _content(record: SlideRecord, arrays: dict[str, _Array]) -> str:
    """Hash what two writers must share for any mixture of their files to be a valid slide."""
    exact = hashlib.sha256()
    for name in sorted({"coords", "pixel_index", "thumbnail"} & arrays.keys()):
        exact.update(np.ascontiguousarray(arrays[name].values, dtype=arrays[name].dtype).data)
    return digest([record.source, record.shapes, exact.hexdigest()])


def commit_slide(folder: Folder, record: SlideRecord, data: SlideData, recipe: str) -> SlideRecord:
    """Write the arrays and then the marker, unless another job has finished the same work meanwhile."""
    for vectors in (data.features, data.views):
        if vectors is not None:
            _check_vectors(vectors)
    arrays = _arrays(data)
    record = _completed(record, data, arrays)
    content = _content(record, arrays)
    with claim(folder, content) as ours:
        # Listed before the claims, so that none is of a writer that we do not see.
        old_files = slide_contents(folder).own
        writers = live_claims(folder)
        if set(writers.values()) - {content}:
            raise SlideError("another job is writing other content under the same id; rerun when it has ended")
        if stored := folder.read(MARKER):
            earlier = from_marker(record.slide_id, stored, recipe)
            if not earlier.damage and earlier.source == record.source:
                return earlier
            folder.delete(MARKER)
        if writers.keys() == {ours}:
            stale = set(old_files) - {ours, MARKER}
            folder.delete(*stale)
            for name in {path.partition("/")[0] for path in stale} - arrays.keys():
                (folder / name).remove_if_empty()
        for name, array in arrays.items():
            write_array(
                folder / name,
                array.values,
                array.dtype,
                compress=name == "mask",
                sharded=name == "pixels",
                attributes=array.attributes,
            )
        if folder.read(ours) is None:
            raise SlideError("it was removed from the cache while it was being written; rerun")
        folder.write_json(MARKER, to_marker(record, recipe))
    return record
