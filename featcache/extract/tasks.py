"""What runs inside a decoder process. Each task is a generator, and what it yields goes to the parent."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.extract.plan import Job
from featcache.patches.cutting import Cut, Cutter
from featcache.patches.grid import survey_slide
from featcache.patches.sampling import Sampling
from featcache.slides.errors import ReaderError
from featcache.slides.reader import Reader
from featcache.slides.readers import open_slide
from featcache_stats.errors import DataError, SlideError

# Something that a task made, with the seconds that it spent on storage and on decoding.
Timed = tuple[Any, float, float]

_open: dict[tuple[Path, str, str], Reader] = {}  # the last slide, by its path, fingerprint and reader


def _reader(job: Job, name: str) -> Reader:
    key = job.source.path, job.fingerprint, name
    if key not in _open:
        close_slide()
        _open[key] = open_slide(job.source.path, name)
    return _open[key]


def close_slide() -> Iterator[Any]:
    while _open:
        _open.popitem()[1].close()
    return iter(())


def _timed(reader: Reader, make: Callable[[], Any]) -> Timed:
    started, stored = time.perf_counter(), reader.storage_seconds
    made = make()
    storage = reader.storage_seconds - stored
    return made, storage, time.perf_counter() - started - storage


def survey(job: Job, name: str, sampling: Sampling, slide_mpp: float | None) -> Iterator[Timed]:
    reader = _reader(job, name)
    scales = {"listed_mpp": job.source.mpp, "fallback_mpp": slide_mpp}
    yield _timed(reader, lambda: survey_slide(reader, sampling, regions=job.regions, **scales))


def cut(job: Job, name: str, how: Cut, rows: NDArray[np.intp], coords: NDArray[np.int32]) -> Iterator[Timed]:
    reader = _reader(job, name)
    batches = _cutter(reader, how).batches(rows, coords)
    while (timed := _timed(reader, lambda: next(batches, None)))[0] is not None:
        yield timed


def _cutter(reader: Reader, how: Cut) -> Cutter:
    if how.device is None:
        return Cutter(reader, how)
    from featcache.patches.on_device import DeviceCutter

    return DeviceCutter(reader, how)


def try_device(job: Job, how: Cut, coords: NDArray[np.int32]) -> Iterator[float]:
    """Yield how many times as fast a device cuts these patches as one CPU core, or 0 if its pixels are not right."""
    from featcache.patches.on_device import decodes_alike

    reader = _reader(job, "cucim")
    if not decodes_alike(reader, how, coords):
        yield 0.0
        return
    rows = np.arange(len(coords))
    on_device = sum(sum(timed[1:]) for timed in cut(job, "cucim", how, rows, coords))
    yield sum(sum(timed[1:]) for timed in cut(job, "tiff", replace(how, device=None), rows, coords)) / on_device


def _answers(task: str, arguments: tuple[Any, ...]) -> Iterator[Any]:
    try:
        yield from globals()[task](*arguments)
    except DataError as error:
        yield error if isinstance(error, SlideError) else SlideError(str(error))
    except Exception as error:  # noqa: BLE001 - a damaged file can make a parser raise anything
        yield ReaderError(f"the file seems to be damaged ({type(error).__name__}: {error})")
    yield None


def _follow_parent(parent: int) -> None:
    """End with a parent that was killed, even in the middle of a read that hangs."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    """Answer the parent, whose socket is standard input, until it goes away."""
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    with os.fdopen(0, "rb") as requests, os.fdopen(os.dup(0), "wb") as answers:
        while requests.peek(1):
            for answer in _answers(*pickle.load(requests)):
                pickle.dump(answer, answers, protocol=5)
                answers.flush()
