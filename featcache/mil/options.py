"""Moved."""

from featcache.commands.mil_options import SlideOptions

__all__ = ["SlideOptions"]
