"""How a variable enters a model: as a number, as log odds, as a curve or as categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logit

from featcache_stats.clinical.cells import category_key
from featcache_stats.common.arrays import Floats
from featcache_stats.levels import sorted_levels

SMALLEST_REFERENCE = 10  # patients
SMALLEST_PROBABILITY = 1e-6
# Harrell's quantiles for the knots of a restricted cubic spline, by their number.
KNOT_QUANTILES = {3: (0.1, 0.5, 0.9), 4: (0.05, 0.35, 0.65, 0.95), 5: (0.05, 0.275, 0.5, 0.725, 0.95)}
SPIKE = 0.2  # the share of patients from which one value, such as no positive nodes, gets an indicator


@dataclass(frozen=True)
class Term:
    """A variable with `levels` is categorical, and the first of them is the reference."""

    name: str
    levels: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()
    spikes: tuple[float, ...] = ()  # values that each have an indicator
    log_odds: bool = False

    @classmethod
    def of(cls, name: str, values: pd.Series) -> "Term":
        """The reference is the first level in order, unless few patients have it: then it is the most common."""
        if is_numeric(values):
            return cls(name)
        levels = sorted_levels(values)
        counts = values.value_counts()
        reference = levels[0] if counts[levels[0]] >= SMALLEST_REFERENCE else max(levels, key=counts.__getitem__)
        return cls(name, (reference, *(level for level in levels if level != reference)))

    def ordered_like(self, other: "Term") -> "Term":
        """This term with its levels in the order of another cohort's, so that both have one reference."""
        places = {category_key(level): place for place, level in enumerate(other.levels)}
        levels = sorted(self.levels, key=lambda level: places.get(category_key(level), len(places)))
        return replace(self, levels=tuple(levels))

    def curved(self, values: pd.Series, knots: int | None = None) -> "Term":
        """This term with a free curve, if it is a number with more than two values."""
        if self.levels:
            return self
        numbers = self._numbers(values)
        knots = knots or (4 if len(numbers) < 100 else 5)
        distinct, counts = np.unique(numbers, return_counts=True)
        if len(distinct) <= knots:  # a line and an indicator of each inner value fit any curve
            return replace(self, spikes=tuple(distinct[1:-1].tolist()))
        spikes = distinct[counts >= SPIKE * len(numbers)]
        rest = numbers[~np.isin(numbers, spikes)]
        if len(np.unique(rest)) < knots:
            return replace(self, spikes=tuple(distinct[1:-1].tolist()))
        places = np.unique(np.quantile(rest, KNOT_QUANTILES[knots], method="nearest"))
        if len(places) < 3:
            places = np.unique(np.quantile(np.unique(rest), KNOT_QUANTILES[knots], method="nearest"))
        return replace(self, knots=tuple(places.tolist()), spikes=tuple(spikes.tolist()))

    def codes(self, values: pd.Series) -> pd.Series:
        """Each value's place in `levels`, or NaN."""
        places = {category_key(level): place for place, level in enumerate(self.levels)}
        return values.map({value: places.get(category_key(str(value)), np.nan) for value in values.unique()})

    def columns(self, values: pd.Series) -> Floats:
        if self.levels:
            return np.eye(len(self.levels))[self.codes(values).to_numpy(np.int64), 1:]
        x = self._numbers(values)[:, None]
        columns = [x, (x == np.array(self.spikes)).astype(float)]
        if self.knots:
            knots = np.array(self.knots)
            cubes = np.maximum(x - knots, 0) ** 3
            bends = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
            columns.append(bends[:, :-1] - bends[:, -1:])  # straight beyond the outer knots
        return np.hstack(columns)

    def _numbers(self, values: pd.Series) -> Floats:
        return log_odds(values.to_numpy(float)) if self.log_odds else values.to_numpy(float)


def log_odds(probabilities: Floats) -> Floats:
    """A probability of exactly 0 or 1 is put half as far from it as the nearest other, so that it is no outlier."""
    distances = np.minimum(probabilities, 1 - probabilities)
    nearest = max(distances[distances > 0].min(initial=0.5) / 2, 1e-15)
    return logit(np.where(distances > 0, probabilities, np.clip(probabilities, nearest, 1 - nearest)))


def log_probabilities(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def score_input(scores: Floats, *, as_log_odds: bool = False) -> Floats:
    """A score as a model takes it. The probabilities of several classes, (n, classes), always enter as logarithms."""
    if scores.ndim == 2:
        return log_probabilities(scores)
    return log_odds(scores) if as_log_odds else scores


def is_numeric(values: pd.Series) -> bool:
    return bool(values.dtype == float)


def matrix(terms: Sequence[Term], variables: pd.DataFrame) -> Floats:
    return np.hstack([np.empty((len(variables), 0)), *(term.columns(variables[term.name]) for term in terms)])
