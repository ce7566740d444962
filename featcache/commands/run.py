"""Moved to featcache.study.command."""

from featcache.study.command import run

__all__ = ["run"]
