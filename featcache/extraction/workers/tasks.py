"""What runs inside a decoder process. Each task is a generator, and what it yields goes to the parent."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from featcache.extraction.plan import Job
from featcache.extraction.workers.channel import DecoderEnd
from featcache.patches.cutting import Cut, Cutter
from featcache.patches.grid import survey_slide
from featcache.patches.mosaic import choose_zoom
from featcache.patches.sampling import Sampling
from featcache.slides.errors import ReaderError
from featcache.slides.reader import Reader
from featcache.slides.readers import open_slide
from featcache_stats.common.errors import DataError, SlideError

if TYPE_CHECKING:
    from featcache.slides.cucim import DeviceReader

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
    batches = Cutter(reader, how).batches(rows, coords, _parent().room)
    while (timed := _timed(reader, lambda: next(batches, None)))[0] is not None:
        yield timed


def decodes_alike(job: Job, name: str, how: Cut, coords: NDArray[np.int32]) -> Iterator[bool]:
    """Yield whether a reader on a device gives the CPU's pixels for the tiles at these patches' corners."""
    reader = cast("DeviceReader", _reader(job, name))
    index, _ = choose_zoom(reader.levels, how.footprint / how.sampling.patch_size)
    level = reader.levels[index]
    places = coords[:, ::-1] / level.downsample // (level.tile_height, level.tile_width)
    positions = np.minimum(places, (level.rows - 1, level.columns - 1)).astype(int).tolist()
    yield reader.decodes_alike(index, sorted({(row, column) for row, column in positions}))


@cache
def _parent() -> DecoderEnd:
    return DecoderEnd(socket.socket(fileno=0), os.fdopen(int(sys.argv[1]), "r+b"))


def _answers(task: str, arguments: tuple[Any, ...]) -> Iterator[Any]:
    try:
        yield from globals()[task](*arguments)
    except DataError as error:
        yield error if isinstance(error, SlideError) else SlideError(str(error))
    except Exception as error:  # noqa: BLE001 - a damaged file can make a parser raise anything
        yield ReaderError(f"the file seems to be damaged ({type(error).__name__}: {error})")


def _follow_parent(parent: int) -> None:
    """End with a parent that was killed, even in the middle of a read that hangs."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    """Answer the parent, whose socket is standard input, until it goes away."""
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    while request := _parent().next_request():
        _parent().answer(_answers(*request))
