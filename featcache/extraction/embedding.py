"""The model's side of extraction: batches go in from any thread, and a slide's arrays come out."""

import heapq
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.cache.slide import SlideData, SlideRecord
from featcache.encoders.base import Patches, on_host
from featcache.encoders.load import Encoder, load_encoder
from featcache.encoders.spec import USUAL_PATCH_SIZE, EncoderSpec, check_device
from featcache.extraction.plan import Job, Plan, SlideResult
from featcache_stats.common.cpus import usable_cpus

if TYPE_CHECKING:
    from featcache.patches.on_device import Finisher

# In patches of the usual size. Larger batches would only cost memory, since every decoder holds one.
_LARGEST_BATCH = {"cpu": 32, "accelerator": 128}
_IN_MEMORY_BYTES = 32 * 2**20
_ROWS_AT_ONCE = 1024


def load_encoders(plan: Plan) -> dict[EncoderSpec, Encoder]:
    if check_device(plan.device) not in ("auto", "cpu"):
        from featcache.encoders.devices import choose_devices

        choose_devices(plan.device)  # an absent device is an error even for `colors`, which would not use it
    specs = [target.spec for target in plan.targets] + ([plan.selector[1]] if plan.selector else [])
    return {spec: load_encoder(spec, patch_size=plan.sampling.patch_size, device=plan.device) for spec in specs}


def _finisher(plan: Plan, encoders: Mapping[EncoderSpec, Encoder]) -> "Finisher | None":
    """Patches are resized and measured on a GPU, unless something on the CPU needs them after that."""
    if plan.icc or any(encoder.device != "cuda" or spec.stain != "none" for spec, encoder in encoders.items()):
        return None
    from featcache.encoders.devices import choose_devices
    from featcache.patches.on_device import Finisher

    return Finisher(plan.sampling, choose_devices(plan.device)[0])


class EncoderPool:
    """A plan's encoders behind a short queue, which holds decoding back when the model is the slower."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.encoders = plan, load_encoders(plan)
        import_module("featcache.cache.commit")  # here, so that importing zarr is not counted as waiting on storage
        self.finisher = _finisher(plan, self.encoders)
        self.workers = plan.workers or usable_cpus()
        lanes = max(encoder.lanes for encoder in self.encoders.values())
        # Stain normalisation runs on the calling thread, even where the network does not.
        stained = any(spec.stain != "none" for spec in self.encoders)
        self.lanes = lanes or self.workers
        threads = max(self.lanes, self.workers) if stained else self.lanes
        largest = _LARGEST_BATCH["accelerator" if lanes else "cpu"] * USUAL_PATCH_SIZE**2 // plan.sampling.patch_size**2
        suited = min(largest, *(encoder.batch_size for encoder in self.encoders.values()))
        self.batch_size = plan.batch_size or max(suited, 1)
        self._threads = ThreadPoolExecutor(threads, "model")
        self._room = threading.Semaphore(2 * threads)

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        self._room.acquire()
        try:
            future = self._threads.submit(work)
        except RuntimeError:  # closed
            self._room.release()
            raise
        future.add_done_callback(lambda _: self._room.release())
        return future

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class SlideBuffer:
    """One slide's features as they arrive. Rows that never arrive are left out."""

    def __init__(
        self, model: EncoderPool, job: Job, coords: NDArray[np.int32], quality: Mapping[str, NDArray[Any]]
    ) -> None:
        self._model, self._job, self._coords = model, job, coords
        self._targets = [target for target in model.plan.targets if target.name in job.sets]
        count = len(coords)
        widths = {target.spec: model.encoders[target.spec].width for target in self._targets}
        self._features = {spec: _array((count, width)) for spec, width in widths.items()}
        self._views = {spec: _array((count, job.views, width)) for spec, width in widths.items() if job.views}
        self._quality = dict(quality)
        self._arrived = np.zeros(count, bool)
        self._pixels = _BestPixels(job.keep_pixels)
        self._lots = np.random.default_rng(0).random(count)  # choose the pixels where no selector does
        self._lock = threading.Lock()
        self._pending: list[Future[None]] = []
        self.busy: Counter[str] = Counter()

    def add(self, rows: NDArray[np.intp], pixels: Callable[[], Any], quality: Mapping[str, NDArray[Any]]) -> None:
        """Queue a batch, whose `pixels` are fetched on a model thread. Raises if an earlier batch has failed."""
        future = self._model.submit(lambda: self._embed(rows, pixels(), dict(quality)))
        with self._lock:
            while self._pending and self._pending[0].done():
                self._pending[0].result()
                del self._pending[0]
            self._pending.append(future)

    def spent(self, stage: str, seconds: float) -> None:
        with self._lock:
            self.busy.update({stage: seconds})

    def _embed(self, rows: NDArray[np.intp], pixels: Patches, quality: dict[str, NDArray[Any]]) -> None:
        started, encoders = time.perf_counter(), self._model.encoders
        features = {spec: encoders[spec].embed(pixels) for spec in self._features}
        for spec, values in features.items():
            self._features[spec][rows] = values
        for spec, views in self._views.items():
            views[rows] = encoders[spec].embed_views(pixels, self._coords[rows], self._job.views).swapaxes(0, 1)
        if self._model.plan.selector:
            selector, spec = self._model.plan.selector
            quality["selector"] = selector.score(features[spec] if spec in features else encoders[spec].embed(pixels))
        with self._lock:
            for name, values in quality.items():
                if name not in self._quality:
                    self._quality[name] = np.zeros(len(self._coords), np.float32)
                self._quality[name][rows] = values
            self._arrived[rows] = True
        self.spent("model", (time.perf_counter() - started) / self._model.lanes)
        self._pixels.offer(rows, self._quality.get("selector", self._lots)[rows], pixels)

    def wait(self) -> int:
        """Wait for every batch, and return the number of patches that have arrived."""
        for future in self._pending:
            future.result()
        return int(self._arrived.sum())

    def commit(self, record: SlideRecord, thumbnail: NDArray[np.uint8], mask: NDArray[np.bool_]) -> SlideResult:
        """Write the slide to each of its sets."""
        self.wait()
        started, kept = time.perf_counter(), np.flatnonzero(self._arrived)
        quality = {name: values[kept] for name, values in self._quality.items()}
        pixels = self._pixels.spool(kept)
        features, views = (
            {spec: _compacted(array, kept) for spec, array in each.items()} for each in (self._features, self._views)
        )
        for target in self._targets:
            encoder = self._model.encoders[target.spec]
            data = SlideData(
                features=features[target.spec],
                views=views.get(target.spec),
                coords=self._coords[kept],
                quality=quality,
                thumbnail=thumbnail,
                mask=mask,
                pixels=pixels,
            )
            made = replace(record, device=encoder.device, precision=encoder.precision)
            self._model.plan.feature_set(target).commit(made, data)
        self.spent("storage", (time.perf_counter() - started) / self._model.workers)
        return SlideResult(record.slide_id, patches=len(kept), unreadable=record.unreadable, busy=dict(self.busy))


class _BestPixels:
    """The pixels of the `limit` best patches, whatever the order in which they are offered."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._best: list[tuple[float, int]] = []  # a heap of merits and rows
        self._contenders = PixelSpool() if limit else None

    def offer(self, rows: NDArray[np.intp], merits: NDArray[Any], pixels: Patches) -> None:
        if self._contenders is None:
            return
        for row, merit, patch in zip(rows.tolist(), merits.tolist(), on_host(pixels), strict=True):
            with self._lock:
                heapq.heappush(self._best, (merit, row))
                beaten = len(self._best) > self._limit and heapq.heappop(self._best)[1] == row
            if not beaten:
                self._contenders.add(row, encode_image(patch))

    def spool(self, kept: NDArray[np.intp]) -> PixelSpool | None:
        """Return the winners, numbered by their places among the rows that are `kept`."""
        if self._contenders is None:
            return None
        winners, spool = {row for _, row in self._best}, PixelSpool()
        index, content = self._contenders.arrays()
        for row, start, stop in index.tolist():
            if row in winners:
                spool.add(int(np.searchsorted(kept, row)), content[start:stop].tobytes())
        return spool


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
