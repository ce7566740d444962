"""Moved."""

from featcache.mil.runs.plan import plan_fit

__all__ = ["plan_fit"]
