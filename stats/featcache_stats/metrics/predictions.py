"""Predictions, and the horizons at which their risks are judged."""

from dataclasses import dataclass

import numpy as np

from featcache_stats.common.arrays import Flags, Floats, Ints

SHARE = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Prediction:
    scores: Floats
    risks: Floats  # (n, horizons): the probability of the event; no columns where there is none
    called: Ints | None = None  # the class that each patient is given
    folds: Ints | None = None  # of a cross-validation. Only one fold's patients share a model, and can be ranked.


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    values: Floats  # one for each draw
    bounds: tuple[float, float] = SHARE


@dataclass(frozen=True, eq=False)
class Horizon:
    """Who has had the event by `time`, with inverse probability of censoring `weights`."""

    label: str
    time: float
    happened: Flags
    weights: Floats

    @property
    def at(self) -> str:
        return f" at {self.label}" if self.label else ""

    @property
    def share(self) -> float:
        return float(np.average(self.happened, weights=self.weights))

    def net_benefit(self, risk: Floats, thresholds: Floats) -> Floats:
        """True positives for each patient, less false ones at the threshold's odds, if all from it up are treated."""
        treated = (risk >= thresholds[:, None]) * self.weights / self.weights.sum()
        return treated @ self.happened - treated @ ~self.happened * thresholds / (1 - thresholds)
