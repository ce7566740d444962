"""Child processes that do all decoding, so that a crash costs one slide and no decoder waits on another's GIL.

They are plain subprocesses: multiprocessing would import the user's script again, and cannot start inside a daemon.
"""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from featcache.extraction.workers.channel import Copy, ParentEnd
from featcache.slides.errors import ReaderError

_SERVE = "from featcache.extraction.workers.tasks import serve; serve()"
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"),
    # Otherwise glibc hands each batch's memory back to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(8 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
    "CUFILE_LOGFILE_PATH": os.devnull,  # or cuCIM leaves a log in the working folder
}

# Starting a decoder takes longer than a small slide does, so idle ones wait for this process's next extraction.
_idle: defaultdict[int, list["Decoder"]] = defaultdict(list)  # by process id, since a fork must not share them
_MOST_IDLE_BYTES = 32 * 2**20  # of shared memory, which is as large as the largest batch so far


class Decoder:
    def __init__(self) -> None:
        self._channel = ParentEnd()
        self._noise = tempfile.TemporaryFile()  # noqa: SIM115
        shared = self._channel.shared.fileno()
        with self._channel.theirs as theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, str(shared)],
                stdin=theirs.fileno(),
                stdout=self._noise,  # libraries print about drivers and odd tags
                stderr=self._noise,
                pass_fds=[shared],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
                start_new_session=True,  # Ctrl-C is for the parent, and a decoder ends when its socket closes
            )

    @property
    def shared_bytes(self) -> int:
        return os.fstat(self._channel.shared.fileno()).st_size

    def run(self, task: str, arguments: tuple[Any, ...], take: Callable[[Any], None], copy: Copy = np.copy) -> None:
        """Run the generator `task` of the module `tasks`, and hand each thing that it yields to `take`."""
        error = None
        try:
            for answer in self._answers((task, arguments), copy):
                if isinstance(answer, Exception):
                    error = answer
                else:
                    take(answer)
        except BaseException:
            self.close()  # it has crashed, or is in the middle of its task
            raise
        if error:
            raise error

    def _answers(self, request: Any, copy: Copy) -> Iterator[Any]:
        try:
            yield from self._channel.ask(request, copy)
        except EOFError:
            status = self.process.wait()
            self._noise.seek(0)
            last_words = self._noise.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ReaderError(
                f"the decoder crashed ({signal.strsignal(-status) if status < 0 else last_words})"
            ) from None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._channel.close()
        self._noise.close()


class Decoders:
    """A queue of tasks for `count` decoders, which start as they are needed."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._threads = ThreadPoolExecutor(count, "decoder")
        self._lock = threading.Lock()
        self._free: list[Decoder] = []
        self._busy: set[Decoder] = set()
        self._closed = False

    def submit(self, task: str, *arguments: Any, take: Callable[[Any], None], copy: Copy = np.copy) -> Future[None]:
        return self._threads.submit(self._run, task, arguments, take, copy)

    def call(self, task: str, *arguments: Any) -> Any:
        """Run a task that yields one thing, and wait for that."""
        answers: list[Any] = []
        self.submit(task, *arguments, take=answers.append).result()
        return answers[0]

    def _run(self, task: str, arguments: tuple[Any, ...], take: Callable[[Any], None], copy: Copy) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            decoder = _live(self._free) or _live(_idle[os.getpid()]) or Decoder()
            self._busy.add(decoder)
        try:
            decoder.run(task, arguments, take, copy)
        finally:
            with self._lock:
                self._busy.remove(decoder)
                self._free.append(decoder)

    def close(self) -> None:
        """Abandon all tasks at once."""
        with self._lock:
            self._closed = True
            for decoder in self._busy:
                decoder.process.kill()
        self._threads.shutdown(cancel_futures=True)
        self._release()

    def _release(self) -> None:
        while decoder := _live(self._free):
            if decoder.shared_bytes <= _MOST_IDLE_BYTES:
                with suppress(ReaderError):
                    decoder.run("close_slide", (), lambda _: None)
                    _idle[os.getpid()].append(decoder)
            else:
                decoder.close()


def _live(decoders: list[Decoder]) -> Decoder | None:
    """Take a decoder that is still running from a list that other threads may share."""
    with suppress(IndexError):
        while (decoder := decoders.pop()).process.poll() is not None:
            decoder.close()
        return decoder
    return None


@atexit.register
def _close_idle() -> None:
    while decoder := _live(_idle[os.getpid()]):
        decoder.close()
