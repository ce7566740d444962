"""Moved to `outcomes` and `levels`."""

from featcache_stats.levels import sorted_levels
from featcache_stats.outcomes import read_outcomes

__all__ = ["read_outcomes", "sorted_levels"]
