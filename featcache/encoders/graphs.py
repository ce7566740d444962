"""Moved to optimize.graphs."""

from featcache.encoders.optimize.graphs import trace

__all__ = ["trace"]
