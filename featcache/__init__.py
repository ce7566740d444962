"""Read whole-slide images once, then answer every question from the cache.

Each command is the function of the same name here, with the same parameters.
"""

from featcache.cache.store import Cache, FeatureSet
from featcache.commands.demo import demo
from featcache.commands.doctor import doctor
from featcache.commands.encoders import list_encoders
from featcache.commands.export import export
from featcache.commands.extract import extract
from featcache.commands.fit_mil import fit_mil
from featcache.commands.fit_selector import fit_selector
from featcache.commands.heatmap import heatmap
from featcache.commands.import_features import import_features
from featcache.commands.info import info
from featcache.commands.predict import predict
from featcache.commands.remove import remove
from featcache.commands.run import run
from featcache.commands.verify import verify
from featcache_stats import __version__
from featcache_stats.api import compare_clinical
from featcache_stats.common.errors import DataError, FeatcacheError, UsageError

__all__ = [
    "Cache",
    "DataError",
    "FeatcacheError",
    "FeatureSet",
    "UsageError",
    "__version__",
    "compare_clinical",
    "demo",
    "doctor",
    "export",
    "extract",
    "fit_mil",
    "fit_selector",
    "heatmap",
    "import_features",
    "info",
    "list_encoders",
    "predict",
    "remove",
    "run",
    "verify",
]  # fmt: skip
