"""Running tasks on the workers of a Dask cluster that the user names. featcache starts no cluster of its own."""

import logging
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, require_extra

if TYPE_CHECKING:
    import distributed
else:
    distributed = deferred("distributed")

T = TypeVar("T")
R = TypeVar("R")

KILLED = "it killed every worker that took it, by a crash or by running out of memory"

log = logging.getLogger(__name__)


@contextmanager
def connected(scheduler: Any) -> Iterator["distributed.Client"]:
    """Yield a client for an address. A client that the user made is used as it is, and left open."""
    require_extra("distributed", extra="cluster", purpose="--scheduler")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str):
        raise UsageError(f"--scheduler takes an address or a distributed.Client, not {type(scheduler).__name__}")
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise DataError(f"there is no Dask scheduler that answers at {scheduler} ({error})") from None
    with client:
        yield client


def run_tasks(scheduler: Any, work: Callable[[T], R], items: Sequence[T]) -> Generator[tuple[T, R | None]]:
    """Yield each item with `work(item)` as it ends, or with None if it kills every worker that it meets.

    Dask blames a worker's death on all the tasks that it held, so each suspect is tried again with none beside it.
    """
    with connected(scheduler) as client:
        if not client.nthreads():
            log.info("Waiting for the cluster's first worker")
        suspects = []
        for item, result in _completed(client, work, items):
            if result is None:
                suspects.append(item)
            else:
                yield item, result
        for item in suspects:
            yield from _completed(client, work, [item])


def _completed(
    client: "distributed.Client", work: Callable[[T], R], items: Sequence[T]
) -> Iterator[tuple[T, R | None]]:
    # The keys are new each time, since Dask would answer an old key with its old result.
    batch = uuid.uuid4().hex
    keys = [f"featcache-{batch}-{number}" for number in range(len(items))]
    pending = dict(zip(client.map(_call, [_Sealed(work, item) for item in items], key=keys), items, strict=True))
    try:
        for future in distributed.as_completed(pending, loop=client.loop):
            item = pending.pop(future)
            try:
                yield item, future.result()
            except distributed.KilledWorker:
                yield item, None
    finally:
        client.cancel(list(pending))


class _Sealed:
    """A call that Dask passes on whole. It would take a dataclass apart in search of futures."""

    def __init__(self, work: Callable[[Any], Any], item: Any) -> None:
        self.work = work
        self.item = item


def _call(sealed: _Sealed) -> Any:
    return sealed.work(sealed.item)
