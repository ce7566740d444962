"""How a clinical variable enters a model: as a number, as a spline or as categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from featcache_stats.clinical.cells import category_key
from featcache_stats.coding import sorted_levels
from featcache_stats.common.arrays import Floats

SMALLEST_REFERENCE = 10  # patients
# Harrell's quantiles for the knots of a restricted cubic spline, for fewer than 100 patients and for more.
FOUR_KNOTS = (0.05, 0.35, 0.65, 0.95)
FIVE_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)


@dataclass(frozen=True)
class Term:
    """A variable with `levels` is categorical, and the first of them is the reference."""

    name: str
    levels: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()

    @classmethod
    def of(cls, name: str, values: pd.Series) -> "Term":
        """The reference is the first level in order, unless few patients have it: then it is the most common."""
        if is_numeric(values):
            return cls(name)
        levels, counts = sorted_levels(values), values.value_counts()
        reference = levels[0] if counts[levels[0]] >= SMALLEST_REFERENCE else max(levels, key=counts.__getitem__)
        return cls(name, (reference, *(each for each in levels if each != reference)))

    def curved(self, values: pd.Series) -> "Term":
        """This term as a spline, if it is a number with enough distinct values."""
        if self.levels:
            return self
        knots = np.unique(np.quantile(values, FOUR_KNOTS if len(values) < 100 else FIVE_KNOTS, method="nearest"))
        return replace(self, knots=tuple(knots)) if len(knots) > 2 else self

    def codes(self, values: pd.Series) -> pd.Series:
        """Each value's place in `levels`, or NaN."""
        places = {category_key(level): place for place, level in enumerate(self.levels)}
        return values.map({each: places.get(category_key(str(each)), np.nan) for each in values.unique()})

    def columns(self, values: pd.Series) -> Floats:
        if self.levels:
            return np.eye(len(self.levels))[self.codes(values).to_numpy(np.int64), 1:]
        x = values.to_numpy(float)[:, None]
        if not self.knots:
            return x
        knots = np.array(self.knots)
        cubes = np.maximum(x - knots, 0) ** 3
        bends = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.hstack([x, bends[:, :-1] - bends[:, -1:]])  # straight beyond the outer knots


def is_numeric(values: pd.Series) -> bool:
    return bool(values.dtype == float)


def matrix(terms: Sequence[Term], variables: pd.DataFrame) -> Floats:
    return np.hstack([np.empty((len(variables), 0)), *(term.columns(variables[term.name]) for term in terms)])
