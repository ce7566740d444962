"""What runs inside a decoder process. Each task is a generator, and what it yields goes to the parent."""

import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.extraction.plan import Job
from featcache.extraction.workers.channel import DecoderEnd
from featcache.patches.cutting import Cut, Cutter
from featcache.patches.grid import PatchGrid, survey_slide
from featcache.patches.sampling import Sampling
from featcache.patches.tile_batches import TileBatcher
from featcache.slides.errors import ReaderError
from featcache.slides.nvjpeg import NvjpegReader
from featcache.slides.reader import Reader
from featcache.slides.readers import open_slide
from featcache.slides.second_opinion import check_colours
from featcache.slides.tiff import TiffReader
from featcache_stats.common.errors import DataError, SlideError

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
    started = time.perf_counter()
    stored = reader.storage_seconds
    made = make()
    storage = reader.storage_seconds - stored
    return made, storage, time.perf_counter() - started - storage


def survey(job: Job, name: str, sampling: Sampling, slide_mpp: float | None) -> Iterator[Timed]:
    reader = _reader(job, name)

    def checked_survey() -> PatchGrid:
        if isinstance(reader, TiffReader):
            check_colours(reader)
        return survey_slide(reader, sampling, regions=job.regions, listed_mpp=job.source.mpp, fallback_mpp=slide_mpp)

    yield _timed(reader, checked_survey)


def cut(job: Job, name: str, how: Cut, rows: NDArray[np.intp], coords: NDArray[np.int32]) -> Iterator[Timed]:
    """Yield batches of patches or, where a GPU decodes, of the tiles under them."""
    reader = _reader(job, name)
    cutter = TileBatcher(reader, how) if isinstance(reader, NvjpegReader) else Cutter(reader, how)
    batches = cutter.batches(rows, coords, _parent().room)
    while (timed := _timed(reader, lambda: next(batches, None)))[0] is not None:
        yield timed


@cache
def _parent() -> DecoderEnd:
    return DecoderEnd(socket.socket(fileno=0), os.fdopen(int(sys.argv[1]), "r+b"))


def _answers(task: str, arguments: tuple[Any, ...]) -> Iterator[Any]:
    try:
        yield from globals()[task](*arguments)
    except DataError as error:
        yield error if isinstance(error, SlideError) else SlideError(str(error))
    except OSError as error:
        yield ReaderError(f"it cannot be read ({error.strerror or error})")
    except Exception as error:  # noqa: BLE001 - whatever went wrong, the other slides go on
        yield ReaderError(_unexpected(error))


def _unexpected(error: Exception) -> str:
    """An odd file can make a parser raise anything, but so can a fault in the code, so neither is blamed."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"reading it raised an unexpected {type(error).__name__} ({error}) in {Path(frame.filename).name}, line "
        f"{frame.lineno}; if other programs open the file, please report this as a fault in featcache"
    )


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
