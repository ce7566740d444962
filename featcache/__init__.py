"""Read whole-slide images once, then answer every question from the cache."""

from featcache.cache.api import export, import_features, info, remove, verify
from featcache_stats import __version__

__all__ = ["__version__", "export", "import_features", "info", "remove", "verify"]
