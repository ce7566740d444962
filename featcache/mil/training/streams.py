"""Running torch work side by side. One single-threaded stream a core is faster than torch's own threading, and gives
the same numbers on any number of cores.
"""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from threading import Event
from typing import TypeVar

import torch

from featcache_stats.common.cpus import usable_cpus

T = TypeVar("T")
R = TypeVar("R")

MAX_STREAMS = 16  # past this they wait for the interpreter's lock


def _stream_count(device: torch.device) -> int:
    return min(usable_cpus(), MAX_STREAMS) if device.type == "cpu" else 1


def _prepare_thread() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # sharp attention and penalised weights give such tiny numbers, which are slow


def side_by_side(
    work: Callable[[T, Callable[[], None]], R], items: Iterable[T], device: torch.device
) -> Generator[R, None, None]:
    """Yield `work(item, check_cancelled)` for each item, as they finish.

    Long work calls `check_cancelled` often, so that Ctrl-C stops it.
    """
    stopped = Event()
    threads = torch.get_num_threads()

    def check_cancelled() -> None:
        if stopped.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(_stream_count(device), initializer=_prepare_thread)
    try:
        for done in as_completed([pool.submit(work, item, check_cancelled) for item in items]):
            yield done.result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
