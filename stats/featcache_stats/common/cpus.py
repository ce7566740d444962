"""How many CPUs this job may use, which on a cluster is fewer than the node has."""

import os
from functools import cache

from featcache_stats.common.deferred import deferred

joblib = deferred("joblib")


@cache
def usable_cpus() -> int:
    """Return the least of the CPU affinity, the container's quota, SLURM's allotment and `FEATCACHE_CPUS`."""
    stated = (os.environ.get(name, "") for name in ("FEATCACHE_CPUS", "SLURM_CPUS_PER_TASK"))
    return max(1, min([joblib.cpu_count(), *(int(value) for value in stated if value.isdigit())]))
