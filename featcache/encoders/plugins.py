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


def packages_of(registered: list[EntryPoint]) -> str:
    return " and ".join(sorted(point.dist.name if point.dist else point.module for point in registered))


def call_plugin(name: str) -> Any:
    """Call the function that is registered as `name`, which returns anything that `encoder=` takes."""
    registered = installed_plugins()[name]
    packages = packages_of(registered)
    if len(registered) > 1:
        raise FeatcacheError(f'encoder "{name}" is registered by {packages}; uninstall all but one')
    try:
        return registered[0].load()()
    except Exception as error:
        raise DataError(
            f'encoder "{name}" of the package {packages} failed: {type(error).__name__}: {error}'
        ) from error
