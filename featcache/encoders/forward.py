"""Moved to runtime."""

from featcache.encoders.runtime import scaled_batch

__all__ = ["scaled_batch"]
