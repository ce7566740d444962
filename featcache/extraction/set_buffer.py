"""One slide's arrays for one feature set, from the first batch to the commit."""

import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.pixels import encode_image
from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import FeatureSet
from featcache.cache.verification import damaged_chunk
from featcache.encoders.base import Encoder, Features, Patches, on_host
from featcache.extraction.kept_pixels import BestPixels
from featcache.extraction.plan import WHOLE_FILE, Fill

Quality = Mapping[str, NDArray[Any]]

_IN_MEMORY_BYTES = 32 * 2**20
_ROWS_AT_ONCE = 1024
_PIXEL_MEASURES = ("focus", "coverage")  # the quality measures that follow from a patch's pixels alone
_RENEWED = ("cutting_version", "pen_share", "grid_patches", "origin", "patient_id")


class SetBuffer:
    """The arrays have a row for each patch that the set is to hold. Patches are named by their rows in the grid."""

    def __init__(
        self, features: FeatureSet, encoder: Encoder, fill: Fill, coords: NDArray[np.int32], wanted: NDArray[np.intp]
    ) -> None:
        self.encoder = encoder
        self._set = features
        self._fill = fill
        self._wanted = wanted
        self.is_sample = len(wanted) < len(coords)
        self._coords = coords[wanted]
        self._features = _array((len(wanted), encoder.width))
        self._views = _array((len(wanted), fill.views, encoder.width)) if fill.views else None
        self._quality: dict[str, NDArray[np.float32]] = {}
        self._arrived = np.zeros(len(wanted), bool)
        self._pixels = BestPixels(fill.keep_pixels) if fill.keep_pixels else None
        self._lots = np.random.default_rng(0).random(len(coords))[wanted]  # choose the pixels where no selector does
        self._lock = threading.Lock()
        self.missing = np.zeros(len(coords), bool)  # for each row of the grid, whether it has to be embedded
        self.missing[wanted] = True

    @property
    def wanted(self) -> int:
        return len(self._wanted)

    @property
    def lost(self) -> int:
        """How many of the wanted patches have not arrived."""
        return int(np.count_nonzero(~self._arrived))

    def take_over(self, slide_id: str) -> None:
        """Start from the sample that the set holds, if its patches are among those wanted and were embedded alike."""
        earlier = self._set.records([slide_id]).get(slide_id)
        if earlier is None or earlier.source != self._fill.extends or damaged_chunk(self._set, earlier):
            return
        if (earlier.device, earlier.precision) != (self.encoder.device, self.encoder.precision):
            return
        by_corner = {(x, y): place for place, (x, y) in enumerate(self._coords.tolist())}
        places = np.array([by_corner.get((x, y), -1) for x, y in self._set.coords(slide_id).tolist()])
        if places.min() < 0:
            return
        for name, array in (("features", self._features), ("views", self._views)):
            if array is not None:
                self._copy(earlier, name, array, places)
        self._measured(places, self._set.quality(slide_id))
        self._copy_pixels(slide_id, places)
        self.missing[self._wanted[places]] = False

    def _copy(self, earlier: SlideRecord, name: str, array: NDArray[np.float16], places: NDArray[np.intp]) -> None:
        step = max(1, _IN_MEMORY_BYTES // array[0].nbytes)
        for start in range(0, len(places), step):
            part = slice(start, start + step)
            (array[places[part]],) = self._set.read(earlier, name, [part])

    def _copy_pixels(self, slide_id: str, places: NDArray[np.intp]) -> None:
        """The best of all patches are among the new ones and the best of the earlier ones."""
        if self._pixels is None:
            return
        kept = self._set.pixels(slide_id)
        for positions in np.array_split(np.arange(len(kept)), -(-len(kept) // _ROWS_AT_ONCE)):
            offered = places[kept.rows[positions]]
            files = [file.tobytes() for file in kept.encoded(positions)]
            self._pixels.offer(offered, self._merits(offered), files.__getitem__)

    def add(self, rows: NDArray[np.intp], features: Features, pixels: Patches, quality: Quality) -> None:
        """Take patches that were missing. Threads may do so at once."""
        places = np.searchsorted(self._wanted, rows)
        self._features[places] = features
        if self._views is not None:
            views = self.encoder.embed_views(pixels, self._coords[places], self._fill.views)
            self._views[places] = views.swapaxes(0, 1)
        self._measured(places, quality)
        if self._pixels is not None:
            patches = on_host(pixels)
            self._pixels.offer(places, self._merits(places), lambda place: encode_image(patches[place]))

    def _measured(self, places: NDArray[np.intp], quality: Quality) -> None:
        with self._lock:
            for name, values in quality.items():
                if name not in self._quality:
                    self._quality[name] = np.zeros(self.wanted, np.float32)
                self._quality[name][places] = values
            self._arrived[places] = True

    def _merits(self, places: NDArray[np.intp]) -> NDArray[Any]:
        return self._quality.get("selector", self._lots)[places]

    def commit(self, record: SlideRecord, thumbnail: NDArray[np.uint8], mask: NDArray[np.bool_]) -> None:
        """Write the patches that have arrived."""
        kept = np.flatnonzero(self._arrived)
        record = replace(
            record,
            device=self.encoder.device,
            precision=self.encoder.precision,
            unreadable=record.unreadable + self.lost,
            max_patches=self._fill.max_patches if self.is_sample else None,
            keep_pixels=self._fill.keep_pixels if self.is_sample else None,
        )
        data = SlideData(
            features=_compacted(self._features, kept),
            views=None if self._views is None else _compacted(self._views, kept),
            coords=self._coords[kept],
            quality={name: self._quality[name][kept] for name in sorted(self._quality)},
            thumbnail=thumbnail,
            mask=mask,
            pixels=None if self._pixels is None else self._pixels.spool(kept),
        )
        earlier = self._set.records([record.slide_id]).get(record.slide_id)
        renewable = self._fill.renews and WHOLE_FILE not in record.inputs
        if earlier and renewable and self._fill.renews == earlier.source and self._is_unchanged(earlier, data):
            # Its arrays stay, so that the runs that were trained on them stay up to date.
            self._set.amend(earlier, **{name: getattr(record, name) for name in _RENEWED})
            self._set.failure_log.clear(record.slide_id)
        elif not (earlier and _is_larger_sample(earlier, record)):
            self._set.commit(record, data)

    def _is_unchanged(self, earlier: SlideRecord, data: SlideData) -> bool:
        """Say whether older code had cut these very patches, with these very pixels."""
        if damaged_chunk(self._set, earlier):
            return False
        if not np.array_equal(self._set.coords(earlier.slide_id), self._coords[self._arrived]):
            return False
        measured = self._set.quality(earlier.slide_id)
        return all(np.allclose(measured[name], data.quality[name], rtol=1e-5) for name in _PIXEL_MEASURES)


def _is_larger_sample(earlier: SlideRecord, record: SlideRecord) -> bool:
    """Say whether a job that ran beside this one has cached more of the same slide."""
    if earlier.damage or record.max_patches is None:
        return False
    same = (earlier.fingerprint, earlier.inputs, earlier.mpp) == (record.fingerprint, record.inputs, record.mpp)
    return same and earlier.patches > record.max_patches


def _array(shape: tuple[int, ...]) -> NDArray[np.float16]:
    """An array that lives in a temporary file if it is large, so that memory does not grow with the slide."""
    if 2 * np.prod(shape) <= _IN_MEMORY_BYTES:
        return np.empty(shape, np.float16)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float16, "w+", shape=shape)


def _compacted(array: NDArray[np.float16], kept: NDArray[np.intp]) -> NDArray[np.float16]:
    """Move the `kept` rows to the front, in place."""
    for start in range(0, len(kept) if len(kept) < len(array) else 0, _ROWS_AT_ONCE):
        rows = kept[start : start + _ROWS_AT_ONCE]
        array[start : start + len(rows)] = array[rows]
    return array[: len(kept)]
