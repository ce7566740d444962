"""Encoders that other packages register, through the entry point group `featcache.encoders`."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from featcache.encoders.registry import find_entry, plain_name
from featcache_stats.common.errors import DataError, FeatcacheError

GROUP = "featcache.encoders"


def installed_plugins() -> dict[str, list[EntryPoint]]:
    """The entry points under each name, apart from names that featcache has itself. Nothing is imported."""
    found: dict[str, list[EntryPoint]] = {}
    for entry_point in entry_points(group=GROUP):
        if find_entry(entry_point.name) is None:
            found.setdefault(plain_name(entry_point.name), []).append(entry_point)
    return found


def package_of(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module


def call_plugin(name: str) -> Any:
    """Call the function that is registered as `name`, which returns anything that `encoder=` takes."""
    entry_points = installed_plugins()[name]
    packages = " and ".join(sorted(map(package_of, entry_points)))
    if len(entry_points) > 1:
        raise FeatcacheError(f'encoder "{name}" is registered by {packages}; uninstall all but one')
    try:
        return entry_points[0].load()()
    except Exception as error:
        raise DataError(
            f'encoder "{name}" of the package {packages} failed: {type(error).__name__}: {error}'
        ) from error
