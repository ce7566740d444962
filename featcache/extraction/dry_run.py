"""A rehearsal: tissue is found on every slide, one batch of each is timed, and the cache is not touched."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from featcache.cache.commit import THUMBNAIL_QUALITY
from featcache.cache.pixels import encode_image
from featcache.cache.sheet import SLIDE_PAGE, Card, cached_card, card, write_sheet
from featcache.encoders.spec import EncoderSpec
from featcache.extraction.encoder_pool import EncoderPool
from featcache.extraction.pipeline import MAX_DECODERS, Surveyor, blocks, overlapped, with_any_reader
from featcache.extraction.plan import Fill, Job, Plan, SlideResult
from featcache.extraction.sample import sample_rows
from featcache.extraction.summary import Estimate, all_failures
from featcache.extraction.triage import Triage
from featcache.extraction.workers.decoders import Decoders
from featcache.patches.cutting import Cut
from featcache.patches.grid import PatchGrid
from featcache.progress import progress_bar
from featcache.slides.reader import Pixels

_TIMED_PATCHES = 64
_ROW_BYTES = 2 * 4 + 5 * 4  # a patch's coordinates and quality measures

log = logging.getLogger(__name__)


def rehearse(work: Sequence[Triage], page: Path) -> tuple[list[SlideResult], Estimate]:
    SLIDE_PAGE.check(page)
    results: list[SlideResult] = []
    cards = {record.slide_id: cached_card(features, record, record.slide_id) for features, record, _ in work[0].hits}
    size = 0
    seconds = 0.0
    for pending in work:
        if pending.jobs:
            rehearsal = _Rehearsal(pending.plan)
            results += rehearsal.run(pending.jobs)
            cards |= rehearsal.cards
            size += sum(rehearsal.sizes)
            seconds += sum(rehearsal.seconds)
    failures = all_failures(work, results)
    for slide_id, cause in failures.items():
        log.warning("%s would fail: %s", slide_id, cause)
    write_sheet(page, "Dry run", [cards[slide_id] for slide_id in sorted(cards)], failures)
    return results, Estimate(size, seconds, page)


class _Rehearsal:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._model = EncoderPool(plan)
        self._decoders = Decoders(min(self._model.workers, MAX_DECODERS))
        self._surveyor = Surveyor(plan, self._decoders)
        self._model_seconds = {target.name: self._time_model(target.spec) for target in plan.targets}
        self.cards: dict[str, Card] = {}
        self.sizes: list[int] = []
        self.seconds: list[float] = []

    def _time_model(self, spec: EncoderSpec) -> float:
        """Seconds for each patch, with every lane at work on noise."""
        side = self._plan.sampling.patch_size
        encoder = self._model.encoders[spec]
        noise = np.random.default_rng(0).integers(0, 256, (self._model.batch_size, side, side, 3), np.uint8)
        for _ in range(2):  # the first round warms up
            started = time.perf_counter()
            for future in [self._model.submit(partial(encoder.embed, noise)) for _ in range(self._model.lanes)]:
                future.result()
        return (time.perf_counter() - started) / (len(noise) * self._model.lanes)

    def run(self, jobs: Sequence[Job]) -> list[SlideResult]:
        results = []
        self._model.close()
        with (
            ThreadPoolExecutor(self._decoders.count) as threads,
            closing(self._decoders),
            progress_bar("Finding tissue", total=len(jobs), unit="slide") as bar,
        ):
            for result in overlapped(threads, self._survey, jobs, self._decoders.count):
                results.append(result)
                bar.update()
        return results

    def _survey(self, job: Job) -> SlideResult:
        return with_any_reader(self._plan, job, partial(self._survey_with, job))

    def _survey_with(self, job: Job, reader: str) -> SlideResult:
        plan = self._plan
        slide_id = job.source.slide_id
        grid, *surveying = self._surveyor.survey(job, reader)
        samples = {fill: sample_rows(grid.coords, grid.footprint, fill.max_patches) for fill in job.fills}
        wanted = max(samples.values(), key=len)  # samples are nested
        rows = wanted[max(blocks(grid.coords[wanted], grid.footprint, reader, 1), key=len)]
        rows = rows[max(0, (len(rows) - _TIMED_PATCHES) // 2) :][:_TIMED_PATCHES]
        cut = Cut(grid.footprint, plan.sampling, plan.icc, len(rows))
        batch, *cutting = self._decoders.call("cut", job, reader, cut, rows, grid.coords[rows])
        counts = {fill: max(0, len(sample) - self._cached(fill, slide_id)) for fill, sample in samples.items()}
        count = max(counts.values())
        decoding = (sum(surveying) + sum(cutting) * count / len(rows)) / self._decoders.count
        embedding = sum(self._model_seconds[fill.name] * counts[fill] * (1 + fill.views) for fill in job.fills)
        on_cpu = not any(encoder.lanes for encoder in self._model.encoders.values())
        self.seconds.append(decoding + embedding if on_cpu else max(decoding, embedding))
        self.sizes += [self._size(fill, counts[fill], grid, batch.pixels) for fill in job.fills]
        means = {name: float(values.mean()) for name, values in (grid.quality | batch.quality).items() if len(values)}
        self.cards[slide_id] = card(slide_id, grid.thumbnail, grid.coords[wanted], grid.footprint, grid.width, means)
        return SlideResult(slide_id, patches=count, partial=min(map(len, samples.values())) < len(grid.coords))

    def _cached(self, fill: Fill, slide_id: str) -> int:
        """How many of a slide's patches a set has already."""
        return self._plan.feature_set(self._plan.target(fill.name)).record(slide_id).patches if fill.extends else 0

    def _size(self, fill: Fill, count: int, grid: PatchGrid, patches: Pixels) -> int:
        width = self._model.encoders[self._plan.target(fill.name).spec].width
        sample = patches[: 4 if fill.keep_pixels else 0]
        pixels = sum(len(encode_image(patch)) for patch in sample) * min(fill.keep_pixels, count) // max(len(sample), 1)
        thumbnail = len(encode_image(grid.thumbnail, THUMBNAIL_QUALITY))
        return count * (2 * width * (1 + fill.views) + _ROW_BYTES) + pixels + thumbnail
