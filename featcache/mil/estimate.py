"""Telling the user early how long training will take."""

import logging
from threading import Lock
from time import monotonic

log = logging.getLogger(__name__)

WATCH_SECONDS = 3.0


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Estimate:
    """Times the first steps of some work, from any thread, and logs once what the whole will take."""

    def __init__(self, what: str, *, fewest_steps: int, most_steps: int) -> None:
        self._what, self._fewest, self._most = what, fewest_steps, most_steps
        self._lock, self._steps, self._start, self._told = Lock(), -1, 0.0, False

    def step(self) -> None:
        with self._lock:
            self._steps += 1
            if not self._steps:  # the first step pays for imports and allocations, so the clock starts after it
                self._start = monotonic()
            elapsed = monotonic() - self._start
            if self._told or not self._steps or (elapsed < WATCH_SECONDS and 4 * self._steps < self._fewest):
                return
            self._told = True
            least, most = (_duration(elapsed / self._steps * steps) for steps in (self._fewest, self._most))
            if least == most:
                log.info("%s should take about %s", self._what, most)
            else:
                log.info("%s should take %s to %s, depending on when it stops improving", self._what, least, most)
