"""Choosing the patches whose pixels a slide keeps."""

import heapq
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.pixels import PixelSpool


class BestPixels:
    """The pixels of the `limit` best patches, whatever the order in which they are offered."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._best: list[tuple[float, int]] = []  # a heap of merits and rows
        self._contenders = PixelSpool()

    def offer(self, rows: NDArray[np.intp], merits: NDArray[Any], encode: Callable[[int], bytes]) -> None:
        """Offer patches by their rows in the grid. `encode` gives the JPEG file of one, by its place in `rows`."""
        for place, (row, merit) in enumerate(zip(rows.tolist(), merits.tolist(), strict=True)):
            with self._lock:
                heapq.heappush(self._best, (merit, row))
                beaten = len(self._best) > self._limit and heapq.heappop(self._best)[1] == row
            if not beaten:
                self._contenders.add(row, encode(place))

    def spool(self, kept: NDArray[np.intp]) -> PixelSpool:
        """Return the winners, numbered by their places among the rows that are `kept`."""
        winners = {row for _, row in self._best}
        spool = PixelSpool()
        index, content = self._contenders.arrays()
        for row, start, stop in index.tolist():
            if row in winners:
                spool.add(int(np.searchsorted(kept, row)), content[start:stop].tobytes())
        return spool
