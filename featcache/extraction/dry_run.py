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
from featcache.cache.sheet import Card, cached_card, card, write_sheet
from featcache.commands.extract import Estimate, ExtractOptions
from featcache.encoders.spec import EncoderSpec
from featcache.extraction.embedding import EncoderPool
from featcache.extraction.pipeline import MAX_DECODERS, Surveyor, blocks, overlapped, with_any_reader
from featcache.extraction.plan import Job, Plan, SlideResult
from featcache.extraction.triage import Triage
from featcache.extraction.workers.decoders import Decoders
from featcache.patches.cutting import Cut
from featcache.patches.grid import PatchGrid
from featcache.progress import progress_bar
from featcache.slides.reader import Pixels

_TIMED_PATCHES = 64
_ROW_BYTES = 2 * 4 + 5 * 4  # a patch's coordinates and quality measures

log = logging.getLogger(__name__)


def rehearse(work: Sequence[tuple[Plan, Triage]], options: ExtractOptions) -> tuple[list[SlideResult], Estimate]:
    results: list[SlideResult] = []
    cards = {record.slide_id: cached_card(each, record, record.slide_id) for each, record, _ in work[0][1].hits}
    size, seconds = 0, 0.0
    for plan, pending in work:
        if pending.jobs:
            rehearsal = _Rehearsal(plan)
            results += rehearsal.run(pending.jobs)
            cards |= rehearsal.cards
            size += sum(rehearsal.sizes)
            seconds += sum(rehearsal.seconds)
    failures = {each: cause for _, pending in work for each, cause in pending.failures.items()}
    failures |= {result.slide_id: result.failure for result in results if result.failure}
    for slide_id, cause in failures.items():
        log.warning("%s would fail: %s", slide_id, cause)
    write_sheet(Path(options.page), "Dry run", [cards[each] for each in sorted(cards)], failures)
    return results, Estimate(size, seconds, Path(options.page))


class _Rehearsal:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._model = plan, EncoderPool(plan)
        self._decoders = Decoders(min(self._model.workers, MAX_DECODERS))
        self._surveyor = Surveyor(plan, self._decoders)
        self._model_seconds = {target.name: self._time_model(target.spec) for target in plan.targets}
        self.cards: dict[str, Card] = {}
        self.sizes: list[int] = []
        self.seconds: list[float] = []

    def _time_model(self, spec: EncoderSpec) -> float:
        """Seconds for each patch, with every lane at work on noise."""
        side, encoder = self._plan.sampling.patch_size, self._model.encoders[spec]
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
        return with_any_reader(self._plan, partial(self._survey_with, job))

    def _survey_with(self, job: Job, reader: str) -> SlideResult:
        plan, slide_id = self._plan, job.source.slide_id
        survey, *surveying = self._surveyor.survey(job, reader)
        rows = max(blocks(survey, reader, 1), key=len)
        rows = rows[max(0, (len(rows) - _TIMED_PATCHES) // 2) :][:_TIMED_PATCHES]
        cut = Cut(survey.footprint, plan.sampling, plan.icc, len(rows))
        batch, *cutting = self._decoders.call("cut", job, reader, cut, rows, survey.coords[rows])
        count = len(survey.coords)
        decoding = (sum(surveying) + sum(cutting) * count / len(rows)) / self._decoders.count
        embedding = sum(self._model_seconds[name] for name in job.sets) * count * (1 + job.views)
        on_cpu = not any(encoder.lanes for encoder in self._model.encoders.values())
        self.seconds.append(decoding + embedding if on_cpu else max(decoding, embedding))
        self.sizes.append(self._size(job, survey, batch.pixels))
        means = {name: float(values.mean()) for name, values in (survey.quality | batch.quality).items() if len(values)}
        self.cards[slide_id] = card(slide_id, survey.thumbnail, survey.coords, survey.footprint, survey.width, means)
        return SlideResult(slide_id, patches=count)

    def _size(self, job: Job, survey: PatchGrid, patches: Pixels) -> int:
        count = len(survey.coords)
        widths = [self._model.encoders[target.spec].width for target in self._plan.targets if target.name in job.sets]
        sample = patches[: 4 if job.keep_pixels else 0]
        pixels = sum(len(encode_image(patch)) for patch in sample) * min(job.keep_pixels, count) // max(len(sample), 1)
        beside = count * _ROW_BYTES + pixels + len(encode_image(survey.thumbnail, THUMBNAIL_QUALITY))
        return sum(2 * width * count * (1 + job.views) + beside for width in widths)
