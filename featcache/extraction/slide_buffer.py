"""The model's side of extraction: batches go in from any thread, and a slide comes out in each of its sets."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.encoders.base import Features, Patches
from featcache.encoders.spec import EncoderSpec
from featcache.extraction.encoder_pool import EncoderPool
from featcache.extraction.plan import EXACT, Job, SlideResult
from featcache.extraction.sample import sample_rows
from featcache.extraction.set_buffer import Quality, SetBuffer


class SlideBuffer:
    """One slide's features as they arrive. Each set embeds only the patches that it lacks."""

    def __init__(
        self, model: EncoderPool, job: Job, coords: NDArray[np.int32], footprint: float, quality: Quality
    ) -> None:
        self._model = model
        self._grid_quality = quality
        self._sets: list[tuple[EncoderSpec, SetBuffer]] = []
        for fill in job.fills:
            target = model.plan.target(fill.name)
            wanted = sample_rows(coords, footprint, fill.max_patches)
            buffer = SetBuffer(model.plan.feature_set(target), model.encoders[target.spec], fill, coords, wanted)
            if fill.extends:
                buffer.take_over(job.source.slide_id)
            self._sets.append((target.spec, buffer))
        self._lock = threading.Lock()
        self._pending: list[Future[None]] = []
        self._patches = 0
        self._busy: Counter[str] = Counter()

    def missing_rows(self) -> NDArray[np.intp]:
        """The rows of the grid that any set lacks."""
        return np.flatnonzero(np.any([buffer.missing for _, buffer in self._sets], axis=0))

    def add(self, rows: NDArray[np.intp], pixels: Callable[[], Any], quality: Quality) -> None:
        """Queue a batch, whose `pixels` are fetched on a model thread. Raises if an earlier batch has failed."""
        future = self._model.submit(lambda: self._embed(rows, pixels(), quality))
        with self._lock:
            while self._pending and self._pending[0].done():
                self._pending[0].result()
                del self._pending[0]
            self._pending.append(future)
            self._patches += len(rows)

    def spent(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._busy.update({stage: seconds})

    def _embed(self, rows: NDArray[np.intp], pixels: Patches, measured: Quality) -> None:
        started = time.perf_counter()
        quality = {**{name: values[rows] for name, values in self._grid_quality.items()}, **measured}
        features_of = partial(self._features, {}, pixels)
        if self._model.plan.selector:
            selector, spec = self._model.plan.selector
            quality["selector"] = selector.score(features_of(spec))
        for spec, buffer in self._sets:
            lacking = np.flatnonzero(buffer.missing[rows])
            if len(lacking) == len(rows):
                buffer.add(rows, features_of(spec), pixels, quality)
            elif len(lacking):
                part = pixels[lacking]
                measures = {name: values[lacking] for name, values in quality.items()}
                buffer.add(rows[lacking], buffer.encoder.embed(part), part, measures)
        self.spent("model", (time.perf_counter() - started) / self._model.lanes)

    def _features(self, known: dict[EncoderSpec, Features], pixels: Patches, spec: EncoderSpec) -> Features:
        """Embed a batch once, where a selector and a set have one encoder."""
        if spec not in known:
            known[spec] = self._model.encoders[spec].embed(pixels)
        return known[spec]

    def wait(self) -> tuple[int, int]:
        """Wait for every batch. Return the patches lost and the patches wanted, of the set that lost most by share."""
        for future in self._pending:
            future.result()
        worst = max((buffer for _, buffer in self._sets), key=lambda buffer: buffer.lost / buffer.wanted)
        return worst.lost, worst.wanted

    def commit(self, record: SlideRecord, thumbnail: NDArray[np.uint8], mask: NDArray[np.bool_]) -> SlideResult:
        """Write the slide to each of its sets."""
        self.wait()
        started = time.perf_counter()
        if self._model.plan.precision == "float32":
            record = replace(record, inputs={**record.inputs, EXACT: True})
        buffers = [buffer for _, buffer in self._sets]
        for buffer in buffers:
            buffer.commit(record, thumbnail, mask)
        self.spent("storage", (time.perf_counter() - started) / self._model.workers)
        return SlideResult(
            record.slide_id,
            patches=self._patches,
            partial=any(buffer.is_sample for buffer in buffers),
            unreadable=record.unreadable + max(buffer.lost for buffer in buffers),
            busy=dict(self._busy),
        )
