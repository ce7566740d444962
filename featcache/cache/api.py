"""The commands that work on a cache itself: info, verify, remove, import and export."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from featcache.cache.options import CacheOptions
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, argument, command, option


@dataclass(frozen=True, kw_only=True)
class InfoOptions(CacheOptions):
    slides: bool = option("List every slide too.", False)
    manifest: Sequence[Location] = option(
        "Say which slides of this manifest, or folder of slides, are still missing.", (), metavar="PATH", path=True
    )
    page: Location | None = option(
        "Write an HTML page of thumbnails with the patches drawn on them, outliers first.",
        None,
        metavar="FILE",
        path=True,
    )


@dataclass(frozen=True)
class SlideInfo:
    slide_id: str
    patient_id: str | None
    patches: int
    mpp: float | None
    size: int  # bytes


@dataclass(frozen=True)
class SetInfo:
    name: str
    recipe: dict[str, Any]
    dimension: int
    patches: int
    size: int  # bytes
    slides: tuple[SlideInfo, ...]
    failures: dict[str, str]  # the cause for each slide that failed or is damaged
    missing: tuple[str, ...] | None  # of the manifest, if one was given


@dataclass(frozen=True)
class CacheInfo:
    sets: tuple[SetInfo, ...]
    list_slides: bool
    page: Path | None


@command(InfoOptions)
def info(options: InfoOptions) -> CacheInfo:
    """List a cache's sets, with their slides, patches, size and failures."""
    from featcache.cache.survey import survey

    return survey(options)


@dataclass(frozen=True)
class Damage:
    features: str
    slide_id: str
    cause: str


@dataclass(frozen=True)
class Verification:
    checked: int
    damaged: tuple[Damage, ...]


@command(CacheOptions)
def verify(options: CacheOptions) -> Verification:
    """Check every checksum and name the damaged slides.

    They are marked in the cache, so that the next extract redoes them.
    """
    from featcache.cache.upkeep import verify_cache

    return verify_cache(options)


@dataclass(frozen=True, kw_only=True)
class RemoveOptions(CacheOptions):
    slide: Sequence[str] = option("Remove this slide: from the set given, or else from every set.", (), metavar="ID")
    leftovers: bool = option("Remove only what killed jobs left behind. Running jobs are not disturbed.", False)

    def __post_init__(self) -> None:
        if self.leftovers and self.slide:
            raise UsageError("give --leftovers or --slide, not both")
        if not (self.features or self.slide or self.leftovers):
            raise UsageError("say what to remove: --features SET, --slide ID or --leftovers")


@dataclass(frozen=True)
class Removal:
    sets: tuple[str, ...]
    slides: int
    leftovers: int  # files


@command(RemoveOptions)
def remove(options: RemoveOptions) -> Removal:
    """Remove a set, some slides, or the leftovers of killed jobs.

    With --features alone, that whole set is removed.
    """
    from featcache.cache.upkeep import remove_from_cache

    return remove_from_cache(options)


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


@dataclass(frozen=True)
class Transfer:
    """The result of an import or an export."""

    features: str
    written: int  # slides
    unchanged: int
    failures: dict[str, str]


@command(ImportOptions)
def import_features(options: ImportOptions) -> Transfer:
    """Bring in features from CLAM, TRIDENT, STAMP or any tool.

    Takes HDF5 files (features or feats, and coords if present) and PyTorch tensors, which are loaded without
    running code. A slide's id is its file name without the extension.
    """
    from featcache.cache.importing import import_folder

    return import_folder(options)


@dataclass(frozen=True, kw_only=True)
class ExportOptions(CacheOptions):
    out: Location = option("The folder to write.", metavar="DIR", path=True)
    layout: Literal["clam", "stamp"] = option(
        "clam, which TRIDENT shares, has features and coords in pixels; stamp has feats and coords in microns.", "clam"
    )
    overwrite: bool = option("Replace files of the same names.", False)


@command(ExportOptions)
def export(options: ExportOptions) -> Transfer:
    """Write a set as HDF5 files for CLAM, TRIDENT or STAMP."""
    from featcache.cache.exporting import export_set

    return export_set(options)
