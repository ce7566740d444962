"""The former home of `featcache.cache.origin`, until pipeline.py imports from there."""

from featcache.cache.origin import origin_of

__all__ = ["origin_of"]
