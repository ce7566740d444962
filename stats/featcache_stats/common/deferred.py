"""Imports that wait until they are needed, so that `--help` and a rerun start at once.

A light module names its heavy ones at its top, where type checkers and import-linter see them too:

    if TYPE_CHECKING:
        from featcache.cache import exporting
    else:
        exporting = deferred("featcache.cache.exporting")
"""

from importlib import import_module
from typing import Any


class _DeferredModule:
    # importlib's LazyLoader is not safe among threads before Python 3.12.3, and imports a module's parents at once.
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__version__":  # copy, pickle and doctest probe for these
            raise AttributeError(attribute)
        return getattr(import_module(self.__name), attribute)


def deferred(name: str) -> Any:
    """Return a stand-in for the module `name`, which is imported when one of its attributes is first used."""
    return _DeferredModule(name)
