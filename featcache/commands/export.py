"""The export command: a set becomes files for other tools."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from featcache.cache.store import Cache
from featcache.cache.transfer import Exported
from featcache.commands.options import CacheOptions
from featcache_stats.common.deferred import deferred
from featcache_stats.common.options import Location, command, option

if TYPE_CHECKING:
    from featcache.cache import exporting
else:
    exporting = deferred("featcache.cache.exporting")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(CacheOptions):
    out: Location = option("The folder to write.", metavar="DIR", path=True)
    layout: Literal["clam", "stamp"] = option(
        "clam, which TRIDENT shares, has features and coords in pixels; stamp has feats and coords in microns.", "clam"
    )
    overwrite: bool = option("Replace the files of an earlier export. Other files are never replaced.", False)


@command(ExportOptions)
def export(options: ExportOptions) -> Exported:
    """Write a set as HDF5 files for CLAM, TRIDENT or STAMP.

    Returns
    -------
    Exported
        The number of slides `written`, and the cause of each of the `failures`.

    Examples
    --------
    >>> import featcache
    >>> from featcache.synthetic.features import example_cache
    >>> print(featcache.export(example_cache("cache"), out="h5_files"))
    Exported 3 slides of example; 0 failed.
    """
    features = Cache(options.cache).open_set(options.features)
    return exporting.export_set(features, Path(options.out), layout=options.layout, overwrite=options.overwrite)
