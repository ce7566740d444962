"""Going through the strata of a cohort."""

import numpy as np

from featcache_stats.common.arrays import Flags, Ints


def strata_with(cases: Flags, strata: Ints | None) -> list[Ints]:
    """The rows of each stratum that has one of the `cases`. Without `strata`, all patients form one."""
    strata = np.zeros(len(cases), np.int64) if strata is None else strata
    order = np.argsort(strata, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    return [rows for rows in groups if cases[rows].any()]
