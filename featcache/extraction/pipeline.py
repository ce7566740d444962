"""Extraction on one machine. Decoders, the model and the cache all work at once, and run on from slide to slide."""

import logging
import math
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from featcache.cache.origin import origin_of
from featcache.cache.slide import CUTTING_VERSION, SlideRecord
from featcache.extraction.encoder_pool import EncoderPool
from featcache.extraction.gpu_decoding import gpu_cutter
from featcache.extraction.plan import WHOLE_FILE, Advance, Job, Plan, SlideResult
from featcache.extraction.slide_buffer import SlideBuffer
from featcache.extraction.workers.decoders import Decoders
from featcache.patches.cutting import Cut
from featcache.patches.grid import PatchGrid
from featcache.slides.errors import GpuDecodingError, ReaderError, UnsupportedError
from featcache.slides.fingerprint import stored_bytes, whole_hash
from featcache.slides.formats import why_unknown
from featcache.slides.readers import AUTOMATIC, ON_GPU
from featcache_stats.common.errors import DamagedSlideError, SlideError

MAX_DECODERS = 16  # each takes about 90 MB
MAX_UNREADABLE = 0.25  # of a slide's patches
_MUCH_PEN = 0.4
# A decoder's task is a block of the grid. Only tiles under a block's border are decoded twice, so larger is cheaper.
_BLOCK_COLUMNS = 64
_FEWEST_PATCHES = 256
_MOST_PATCHES = 4096
_SMALL_BYTES = 256 * 2**20  # of all slides in hand
_TINY_BYTES = 16 * 2**20  # of one
_SURVEYS_AT_ONCE = 3  # of slides that are not tiny, since each can take 300 MB

T = TypeVar("T")

log = logging.getLogger(__name__)


def extract_slides(plan: Plan, jobs: Sequence[Job], advance: Advance = lambda *_: None) -> Generator[SlideResult]:
    """Extract and commit the slides, and yield each one's result as it ends."""
    with ExitStack() as stack:
        model = EncoderPool(plan)
        count = min(model.workers, MAX_DECODERS)
        # Closed in reverse: once the model and the decoders stop, the slides' threads end at once.
        threads = stack.enter_context(ThreadPoolExecutor(2 * count + 1, "slide"))
        decoders = stack.enter_context(closing(Decoders(count)))
        stack.callback(model.close)
        pipeline = _Pipeline(model, decoders, advance, jobs)
        yield from overlapped(threads, pipeline.extract, jobs, count)


def _slides_at_once(workers: int) -> int:
    """Enough to keep the workers busy while some slides are surveyed and others are written."""
    return max(3, 2 + workers // 4)


def overlapped(
    threads: ThreadPoolExecutor, work: Callable[[Job], SlideResult], jobs: Sequence[Job], workers: int
) -> Iterator[SlideResult]:
    """Work on a few slides at once, and on more while they are small. A bad slide is a result."""
    few = _slides_at_once(min(workers, MAX_DECODERS))
    running: dict[Future[SlideResult], int] = {}

    def finished() -> Iterator[SlideResult]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            del running[future]
            yield future.result()

    for job in jobs:
        size = stored_bytes(job.fingerprint)
        while len(running) >= (max(2 * workers, few) if sum(running.values()) + size < _SMALL_BYTES else few):
            yield from finished()
        running[threads.submit(_attempt, work, job)] = size
    while running:
        yield from finished()


def _attempt(work: Callable[[Job], SlideResult], job: Job) -> SlideResult:
    try:
        return work(job)
    except (SlideError, DamagedSlideError) as error:
        # The cause goes into the cache, and a folder's name can identify a patient.
        folder = job.source.path.parent
        return SlideResult(
            job.source.slide_id, str(error).replace(f"{folder}{os.sep}", "") if folder.name else str(error)
        )


def with_any_reader(plan: Plan, job: Job, attempt: Callable[[str], T]) -> T:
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
    raise SlideError(failure or why_unknown(job.source.path))


def blocks(coords: NDArray[np.int32], footprint: int, reader: str, wanted: int) -> list[NDArray[np.intp]]:
    """Share out the rows of `coords` into about `wanted` blocks, each in order from the top down."""
    total = len(coords)
    if not total:
        return []
    if reader == "image":  # every decoder would hold the whole picture
        return [np.arange(total)]
    count = max(min(wanted, math.ceil(total / _FEWEST_PATCHES)), math.ceil(total / _MOST_PATCHES))
    columns = coords[:, 0] // footprint
    columns = columns - columns.min()
    span = columns.max() + 1
    strip = columns * max(math.ceil(span / _BLOCK_COLUMNS), math.isqrt(count)) // span
    strips = (np.flatnonzero(strip == number) for number in np.unique(strip))
    return [part for rows in strips for part in np.array_split(rows, max(1, round(count * len(rows) / total)))]


class Surveyor:
    """Has the decoders survey slides, only a few large ones at once."""

    def __init__(self, plan: Plan, decoders: Decoders) -> None:
        self._plan = plan
        self._decoders = decoders
        self._turns = threading.Semaphore(_SURVEYS_AT_ONCE)

    def survey(self, job: Job, reader: str) -> tuple[PatchGrid, float, float]:
        """Return the survey, and its seconds on storage and on decoding."""
        with self._turns if stored_bytes(job.fingerprint) > _TINY_BYTES else nullcontext():
            return self._decoders.call("survey", job, reader, self._plan.sampling, self._plan.slide_mpp)


class _Pipeline:
    def __init__(self, model: EncoderPool, decoders: Decoders, advance: Advance, jobs: Sequence[Job]) -> None:
        self._plan = model.plan
        self._model = model
        self._decoders = decoders
        self._advance = advance
        self._gpu = gpu_cutter(model, decoders.count)
        self._surveyor = Surveyor(model.plan, decoders)
        # The slides that are being cut at one time share the decoders, and the last slide has them all.
        usual = _slides_at_once(decoders.count) // 2
        self._sharing = {job.source.slide_id: min(usual, left) for left, job in enumerate(reversed(jobs), 1)}

    def extract(self, job: Job) -> SlideResult:
        if self._gpu:
            try:
                return self._extract_with(job, ON_GPU)
            except GpuDecodingError as error:
                log.info("%s is decoded on the CPUs, since %s", job.source.slide_id, error)
            except ReaderError:
                pass  # the other readers will read it, or say why not
        return with_any_reader(self._plan, job, partial(self._extract_with, job))

    def _extract_with(self, job: Job, reader: str) -> SlideResult:
        plan = self._plan
        survey, *seconds = self._surveyor.survey(job, reader)
        buffer = SlideBuffer(self._model, job, survey.coords, survey.footprint, survey.quality)
        missing = buffer.missing_rows()
        _count_decoding(buffer, seconds, self._decoders)
        decoders = self._decoders
        finisher = self._model.finisher
        gpu = self._gpu if reader == ON_GPU else None
        # Tiles take less memory than pixels, and those on a batch's border are decoded twice.
        batch_size = plan.batch_size or self._model.batch_size * (2 if gpu else 1)
        cut = Cut(survey.footprint, plan.sampling, plan.icc, batch_size, finished=finisher is None)
        share = math.ceil(decoders.count / self._sharing[job.source.slide_id])
        parts = [missing[block] for block in blocks(survey.coords[missing], survey.footprint, reader, share)]

        def take(timed: tuple[Any, float, float]) -> None:
            batch, *seconds = timed
            _count_decoding(buffer, seconds, decoders)
            if len(batch.rows):
                crops = gpu.crops(batch) if gpu else batch.pixels
                pixels, quality = finisher.finish(crops) if finisher else (crops, batch.quality)
                buffer.add(batch.rows, lambda: pixels, quality)
            self._advance(job.source.slide_id, len(batch.rows) / len(missing))

        with ExitStack() as stack:
            submit = partial(decoders.submit, take=take, copy=finisher.upload if finisher and not gpu else np.copy)
            tasks = [submit("cut", job, reader, cut, rows, survey.coords[rows]) for rows in parts]
            for task in tasks:
                stack.callback(task.cancel)
            for task in tasks:
                task.result()
        unreadable, wanted = buffer.wait()
        if unreadable > MAX_UNREADABLE * wanted:
            raise ReaderError(f"{unreadable:,} of its {wanted:,} patches lie on corrupt tiles; copy or scan it again")
        if survey.pen_share > _MUCH_PEN:
            log.warning(
                "%s: %.0f%% of its coloured area looks like pen and is left out; if that is stain, use --max-pen 1",
                job.source.slide_id,
                100 * survey.pen_share,
            )
        record = _record(job, survey, reader, corrupt=survey.corrupt or unreadable > 0)
        return buffer.commit(record, survey.thumbnail, survey.mask)


def _count_decoding(buffer: SlideBuffer, seconds: Sequence[float], decoders: Decoders) -> None:
    for stage, spent in zip(("storage", "decoding"), seconds, strict=True):
        buffer.spent(stage, spent / decoders.count)


def _record(job: Job, survey: PatchGrid, reader: str, *, corrupt: bool) -> SlideRecord:
    inputs = job.inputs | {"own_mpp": survey.own_mpp, "cutting_version": CUTTING_VERSION}
    if corrupt:
        inputs[WHOLE_FILE] = whole_hash(job.source.files)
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
        origin=origin_of(job.source.path),
        cutting_version=CUTTING_VERSION,
        pen_share=float(survey.pen_share),
        grid_patches=len(survey.coords),
        inputs=inputs,
    )
