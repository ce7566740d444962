"""Extraction on one machine. Decoders, the model and the cache all work at once, and run on from slide to slide."""

import logging
import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.extract.decoders import Decoders
from featcache.extract.embedding import Bag, Model
from featcache.extract.gpu_decoding import GpuDecoding
from featcache.extract.plan import Job, Outcome, Plan
from featcache.patches.cutting import Batch, Cut
from featcache.patches.grid import Survey
from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.fingerprint import stored_bytes
from featcache.slides.readers import AUTOMATIC
from featcache_stats.errors import DamagedSlideError, SlideError

MAX_DECODERS = 16  # each takes about 90 MB
MAX_UNREADABLE = 0.25  # of a slide's patches
_MUCH_PEN = 0.4
# A decoder's task is a strip of the grid. Only tiles under a strip's border are decoded twice.
_STRIP_COLUMNS, _STRIP_PATCHES = 32, 1024
# Three slides at once keep every stage busy; more are let in while they are small.
_SLIDES_AT_ONCE, _SMALL_BYTES = 3, 256 * 2**20

Advance = Callable[[str, float], None]  # is told a slide's id, and a share of it that has just been decoded
T = TypeVar("T")

log = logging.getLogger(__name__)


def extract_slides(plan: Plan, jobs: Sequence[Job], advance: Advance = lambda *_: None) -> Generator[Outcome]:
    """Extract and commit the slides, and yield each one's outcome as it ends."""
    with ExitStack() as stack:
        model = Model(plan)
        # Closed in reverse: once the model and the decoders stop, the slides' threads end at once.
        threads = stack.enter_context(ThreadPoolExecutor(model.workers + _SLIDES_AT_ONCE, "slide"))
        decoders = stack.enter_context(closing(Decoders(min(model.workers, MAX_DECODERS))))
        gpus = stack.enter_context(closing(GpuDecoding(model, decoders.count)))
        stack.callback(model.close)
        pipeline = _Pipeline(model, decoders, gpus, advance)
        yield from overlapped(threads, pipeline.extract, jobs, 2 * decoders.count)


def overlapped(
    threads: ThreadPoolExecutor, work: Callable[[Job], Outcome], jobs: Sequence[Job], most: int
) -> Iterator[Outcome]:
    """Work on a few slides at once, so that memory does not grow with their number. A bad slide is an outcome."""
    running: dict[Future[Outcome], int] = {}

    def finished() -> Iterator[Outcome]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            del running[future]
            yield future.result()

    for job in jobs:
        size = stored_bytes(job.fingerprint)
        while len(running) >= (
            max(most, _SLIDES_AT_ONCE) if sum(running.values()) + size < _SMALL_BYTES else _SLIDES_AT_ONCE
        ):
            yield from finished()
        running[threads.submit(_outcome, work, job)] = size
    while running:
        yield from finished()


def _outcome(work: Callable[[Job], Outcome], job: Job) -> Outcome:
    try:
        return work(job)
    except (SlideError, DamagedSlideError) as error:
        # The cause goes into the cache, and a folder's name can identify a patient.
        folder = job.source.path.parent
        return Outcome(job.source.slide_id, str(error).replace(f"{folder}{os.sep}", "") if folder.name else str(error))


def with_any_reader(plan: Plan, attempt: Callable[[str], T]) -> T:
    """Try the plan's readers in turn. If none succeeds, the first that knew the format says why."""
    failure = None
    for reader in AUTOMATIC if plan.reader == "auto" else [plan.reader]:
        try:
            return attempt(reader)
        except UnsupportedError:
            continue
        except ReaderError as error:
            failure = failure or str(error)
    if plan.reader != "auto":
        raise SlideError(f"{failure or f'--reader {plan.reader} does not read this format'}; try --reader auto")
    raise SlideError(failure or "it is not a slide or an image in any known format, or it is cut short")


def strips(survey: Survey, reader: str) -> list[NDArray[np.intp]]:
    """Share out the rows of the grid, each share in order from the top down."""
    if reader == "image":  # every decoder would hold the whole picture
        return [np.arange(len(survey.coords))]
    columns = survey.coords[:, 0] // survey.footprint
    columns = columns - columns.min()
    span = columns.max() + 1
    strip = columns * math.ceil(span / _STRIP_COLUMNS) // span
    whole = (np.flatnonzero(strip == each) for each in np.unique(strip))
    return [part for rows in whole for part in np.array_split(rows, math.ceil(len(rows) / _STRIP_PATCHES))]


class _Pipeline:
    def __init__(self, model: Model, decoders: Decoders, gpus: GpuDecoding, advance: Advance) -> None:
        self._plan, self._model, self._decoders, self._gpus, self._advance = model.plan, model, decoders, gpus, advance

    def extract(self, job: Job) -> Outcome:
        return with_any_reader(self._plan, partial(self._extract_with, job))

    def _extract_with(self, job: Job, reader: str) -> Outcome:
        plan = self._plan
        survey, *seconds = self._decoders.call("survey", job, reader, plan.sampling, plan.slide_mpp)
        bag = Bag(self._model, job, survey.coords, survey.quality)
        _count_decoding(bag, seconds, self._decoders)
        cut = Cut(survey.footprint, plan.sampling, plan.icc, self._model.batch_size)
        decoders, parts = self._decoders, strips(survey, reader)
        if gpu := self._gpus.choose(job, reader, cut, survey.coords[max(parts, key=len)]):
            reader, decoders, cut = "cucim", gpu.decoders, replace(cut, device=gpu.device)

        def take(timed: tuple[Batch, float, float]) -> None:
            batch, *seconds = timed
            _count_decoding(bag, seconds, decoders)
            if len(batch.rows):
                bag.add(batch.rows, lambda: batch.pixels, batch.quality)
            self._advance(job.source.slide_id, len(batch.rows) / len(survey.coords))

        with ExitStack() as stack:
            tasks = [decoders.submit("cut", job, reader, cut, rows, survey.coords[rows], take=take) for rows in parts]
            for task in tasks:
                stack.callback(task.cancel)
            for task in tasks:
                task.result()
        unreadable = len(survey.coords) - bag.wait()
        if unreadable > MAX_UNREADABLE * len(survey.coords):
            raise ReaderError(
                f"{unreadable:,} of its {len(survey.coords):,} patches lie on corrupt tiles; copy or scan it again"
            )
        if survey.pen_share > _MUCH_PEN:
            log.warning(
                "%s: %.0f%% of its coloured area looks like pen and is left out; if that is stain, use --max-pen 1",
                job.source.slide_id,
                100 * survey.pen_share,
            )
        record = _record(job, survey, f"{reader} on {cut.device}" if cut.device else reader, unreadable)
        return bag.commit(record, survey.thumbnail, survey.mask)


def _count_decoding(bag: Bag, seconds: Sequence[float], decoders: Decoders) -> None:
    for stage, spent in zip(("storage", "decoding"), seconds, strict=True):
        bag.spent(stage, spent / decoders.count)


def _record(job: Job, survey: Survey, reader: str, unreadable: int) -> SlideRecord:
    return SlideRecord(
        slide_id=job.source.slide_id,
        fingerprint=job.fingerprint,
        patient_id=job.source.patient_id,
        footprint=survey.footprint,
        mpp=survey.mpp,
        width=survey.width,
        height=survey.height,
        bounds_x=survey.bounds[0],
        bounds_y=survey.bounds[1],
        reader=reader,
        unreadable=unreadable,
        inputs=job.inputs | {"own_mpp": survey.own_mpp},
    )
