"""The import command: other tools' features become a set."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.cache.transfer import Imported
from featcache_stats.common.deferred import deferred
from featcache_stats.common.options import Location, Options, argument, command, option

if TYPE_CHECKING:
    from featcache.cache import importing
else:
    importing = deferred("featcache.cache.importing")


@dataclass(frozen=True)
class ImportOptions(Options):
    folder: Location = argument("A folder of .h5 or .pt files, one for each slide.", metavar="DIR", path=True)
    _: KW_ONLY
    cache: Location = option("The cache to write: a folder or an s3:// URL.", metavar="CACHE", path=True)
    name: str = option("The name of the feature set.", metavar="SET")
    encoder: str | None = option(
        "What made the features; predict accepts only a set with the same one. By default the files' own word for "
        "it, or else the set's name.",
        None,
    )
    slide_mpp: float | None = option(
        "The slides' µm/px at level 0, where the files do not say. It turns STAMP's microns into pixels.",
        None,
        metavar="MPP",
        gt=0,
    )


@command(ImportOptions)
def import_features(options: ImportOptions) -> Imported:
    """Bring in features from CLAM, TRIDENT, STAMP or any tool.

    Takes HDF5 files (features or feats, and coords if present) and PyTorch tensors, which are loaded without
    running code. A slide's id is its file name without the extension.

    Returns
    -------
    Imported
        The numbers of slides `written` and `unchanged`, and the cause of each of the `failures`.

    Examples
    --------
    >>> import featcache
    >>> import h5py
    >>> import numpy as np
    >>> from pathlib import Path
    >>> Path("h5_files").mkdir()
    >>> with h5py.File("h5_files/slide-1.h5", "w") as file:
    ...     file["features"] = np.ones((20, 8))
    >>> print(featcache.import_features("h5_files", cache="cache", name="uni"))
    Imported 1 slide into uni; 0 unchanged, 0 failed.
    """
    return importing.import_folder(
        Path(options.folder), Cache(options.cache), options.name, encoder=options.encoder, slide_mpp=options.slide_mpp
    )
