"""Bootstrap draws as counts, in blocks of bounded size whose contents do not depend on the number of threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from featcache_stats.common.arrays import Floats
from featcache_stats.common.cpus import usable_cpus

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
BLOCK_CELLS = 100_000  # draws × patients in a block, which then fits a core's cache
MAX_THREADS = 16  # more would mostly wait for the interpreter


@dataclass(frozen=True)
class Interval:
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def resample(statistics: Callable[[Floats], Floats], patients: int, *, draws: int, seed: int) -> Floats:
    """Apply `statistics`, which maps counts (draws, patients) to (values, draws), to all the draws of a seed."""
    size = max(1, BLOCK_CELLS // patients)

    def block(first: int) -> Floats:
        count = min(size, draws - first)
        drawn = np.random.default_rng([seed, first]).integers(patients, size=(count, patients))
        drawn += np.arange(count)[:, None] * patients
        return statistics(np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float))

    with ThreadPoolExecutor(min(usable_cpus(), MAX_THREADS)) as pool:
        return np.concatenate(list(pool.map(block, range(0, draws, size))), axis=-1)


def percentiles(values: Floats) -> Interval:
    """The mean and the central 95% of the draws in which the value is defined."""
    defined = values[~np.isnan(values)]
    return (
        Interval(float(defined.mean()), *np.quantile(defined, (0.025, 0.975)).tolist()) if len(defined) else Interval()
    )


def around(value: float, values: Floats, widening: float, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Interval:
    """The percentile interval of a cohort's `value`, stretched about it by `widening`."""
    plain = percentiles(values)
    return Interval(
        float(value), *np.clip(value + widening * (np.array([plain.low, plain.high]) - value), *bounds).tolist()
    )
