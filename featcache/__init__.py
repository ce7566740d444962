"""Read whole-slide images once, then answer every question from the cache.

Each command is the function of the same name here, with the same parameters.
"""

from featcache.cache.api import export, import_features, info, remove, verify
from featcache.cache.store import Cache
from featcache.commands.demo import demo
from featcache.commands.doctor import doctor
from featcache.commands.encoders import list_encoders
from featcache.commands.extract import extract
from featcache.commands.fit_selector import fit_selector
from featcache.commands.run import run
from featcache.mil.api import fit_mil, heatmap, predict
from featcache_stats import __version__
from featcache_stats.api import compare_clinical
from featcache_stats.common.errors import DataError, FeatcacheError, UsageError

__all__ = [
    "Cache", "DataError", "FeatcacheError", "UsageError", "__version__", "compare_clinical", "demo", "doctor", "export",
    "extract", "fit_mil", "fit_selector", "heatmap", "import_features", "info", "list_encoders", "predict", "remove",
    "run", "verify",
]  # fmt: skip
