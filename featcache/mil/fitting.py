"""Moved."""

from featcache.mil.training.cross_validation import cross_validate

__all__ = ["cross_validate"]
