"""Read whole-slide images once, then answer every question from the cache.

Each command is the function of the same name here, with the same parameters.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from featcache.cache.store import Cache, FeatureSet
from featcache.commands.demo import demo
from featcache.commands.doctor import doctor
from featcache.commands.encoders import list_encoders
from featcache.commands.explore import explore
from featcache.commands.export import export
from featcache.commands.extract import extract
from featcache.commands.fit_mil import fit_mil
from featcache.commands.fit_selector import fit_selector
from featcache.commands.heatmap import heatmap
from featcache.commands.import_features import import_features
from featcache.commands.info import info
from featcache.commands.package import package
from featcache.commands.predict import predict
from featcache.commands.remove import remove
from featcache.commands.verify import verify
from featcache.commands.view import view
from featcache.study.command import run
from featcache_stats import __version__
from featcache_stats.api import compare_clinical
from featcache_stats.common.errors import DataError, FeatcacheError, UsageError

if TYPE_CHECKING:
    from featcache.mil.estimators import MILClassifier, MILRegressor, MILSurvival
    from featcache.mil.runs.run import load_model

# These import torch, which would delay every command by seconds.
_MODULES_OF_HEAVY_NAMES = {
    "MILClassifier": "featcache.mil.estimators",
    "MILRegressor": "featcache.mil.estimators",
    "MILSurvival": "featcache.mil.estimators",
    "load_model": "featcache.mil.runs.run",
}

__all__ = [
    "Cache",
    "DataError",
    "FeatcacheError",
    "FeatureSet",
    "MILClassifier",
    "MILRegressor",
    "MILSurvival",
    "UsageError",
    "__version__",
    "compare_clinical",
    "demo",
    "doctor",
    "explore",
    "export",
    "extract",
    "fit_mil",
    "fit_selector",
    "heatmap",
    "import_features",
    "info",
    "list_encoders",
    "load_model",
    "package",
    "predict",
    "remove",
    "run",
    "verify",
    "view",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES_OF_HEAVY_NAMES:
        raise AttributeError(f"module 'featcache' has no attribute {name!r}")
    return getattr(import_module(_MODULES_OF_HEAVY_NAMES[name]), name)


def __dir__() -> list[str]:
    return __all__
