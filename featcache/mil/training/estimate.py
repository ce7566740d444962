"""Telling the user early how long training will take."""

import logging
from collections.abc import Iterable
from threading import Lock
from time import monotonic

from featcache.mil.training.config import TrainingConfig
from featcache.progress import duration

log = logging.getLogger(__name__)

WATCH_SECONDS = 3.0


class TrainingTimer:
    """Times the first steps of training, from any thread, and logs once what a long one will take."""

    def __init__(self, trainings: Iterable[tuple[TrainingConfig, int]]) -> None:
        """Expect each of these configurations to be run once, on its number of training patients."""
        passes = [(config, config.steps(patients)) for config, patients in trainings]
        self._fewest = sum(steps * min(config.epochs, config.patience + 1) for config, steps in passes)
        self._most = sum(steps * config.epochs for config, steps in passes)
        self._lock = Lock()
        self._steps = 0
        self._start = 0.0
        self._told = False

    def step(self) -> None:
        with self._lock:
            if not self._steps:  # the first step pays for imports and allocations, so the clock starts after it
                self._start = monotonic()
            elif not self._told and (elapsed := monotonic() - self._start) > WATCH_SECONDS:
                self._told = True
                least, most = (duration(elapsed / self._steps * steps) for steps in (self._fewest, self._most))
                log.info("That should take %s", f"about {most}" if least == most else f"between {least} and {most}")
            self._steps += 1
