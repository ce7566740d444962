"""Moved."""

from featcache.mil.runs.folder import RunFolder

__all__ = ["RunFolder"]
