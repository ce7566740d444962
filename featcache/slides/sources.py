"""From files, folders and manifests to a list of slides with distinct ids. No slide is opened."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.slides import formats
from featcache.slides.errors import NoSlidesError
from featcache.slides.scale import PLAUSIBLE_MPP, is_plausible
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError
from featcache_stats.common.options import user_path

if TYPE_CHECKING:
    import pydicom

    from featcache_stats.clinical import files as table_files
    from featcache_stats.clinical import manifests
else:
    pydicom = deferred("pydicom")
    table_files = deferred("featcache_stats.clinical.files")
    manifests = deferred("featcache_stats.clinical.manifests")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    slide_id: str
    path: Path  # absolute; the file that a reader opens
    parts: tuple[Path, ...] = ()  # the slide's other files
    patient_id: str | None = None
    mpp: float | None = None  # as the manifest states it
    listed: bool = False  # in a manifest that has a column of patients
    fault: str | None = None  # why it cannot be read, where its name and its neighbours show that

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.parts)


def find_slides(arguments: Iterable[str | Path]) -> list[Source]:
    """List the slides that `arguments` name, in the order of their ids. A manifest's files need not exist."""
    _dicom_series.cache_clear()
    _slides_by_id.cache_clear()
    found: dict[str, Source] = {}
    paths = [user_path(argument).absolute() for argument in arguments]
    folders = [path for path in paths if path.is_dir()]
    for path in paths:
        for source in _expand(path, folders):
            # Ids become folder names, and some file systems ignore case.
            earlier = found.setdefault(source.slide_id.casefold(), source)
            if earlier is not source:
                found[source.slide_id.casefold()] = _merged(earlier, source)
    return sorted(found.values(), key=lambda source: source.slide_id)


def _merged(first: Source, second: Source) -> Source:
    if first.path.resolve() != second.path.resolve():
        unread, other = sorted((first, second), key=lambda source: not formats.unread_format(source.path))
        if formats.unread_format(unread.path) and unread.path.parent == other.path.parent and not other.fault:
            log.info("%s cannot be read; %s is taken to be its conversion", unread.path.name, other.path.name)
            return other
        raise DataError(
            f'two slides have the id "{first.slide_id}": {first.path} and {second.path}; '
            "rename one, or give each its own slide_id in a manifest"
        )
    for ours, theirs in ((first.patient_id, second.patient_id), (first.mpp, second.mpp)):
        if ours and theirs and ours != theirs:
            raise DataError(f'slide "{first.slide_id}" is listed twice, with {ours} and with {theirs}; keep one row')
    return replace(
        first,
        patient_id=first.patient_id or second.patient_id,
        mpp=first.mpp or second.mpp,
        listed=first.listed or second.listed,
    )


def _expand(path: Path, folders: Sequence[Path]) -> Sequence[Source]:
    if path.is_dir() and not formats.unread_format(path):
        if found := list(_search(path)):
            return found
        raise NoSlidesError(f"{path} holds no slides (files such as .svs, .ndpi, .mrxs, .tiff, .dcm or .png)")
    listing = is_manifest(path)
    if not (table_files.file_and_sheet(path)[0] if listing else path).exists():
        raise NoSlidesError(f"{path}: no such file or folder")
    return _read_manifest(path, folders) if listing else [_source(path)]


def is_manifest(path: Path) -> bool:
    """Say whether a name is that of a table. A slide's or a folder's is told without loading the reader of tables."""
    if path.is_dir() or path.suffix.lower() in formats.SLIDE_SUFFIXES | formats.IMAGE_SUFFIXES:
        return False
    return table_files.is_table(path)


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


@cache
def _slides_by_id(folder: Path, deep: bool) -> dict[str, list[Source]]:
    slides: dict[str, list[Source]] = {}
    for source in _search(folder, deep=deep) if folder.is_dir() else ():
        slides.setdefault(source.slide_id, []).append(source)
    return slides


def _search(folder: Path, above: frozenset[Path] = frozenset(), *, deep: bool = True) -> Iterator[Source]:
    if (real := folder.resolve()) in above:
        return  # a link to a folder that holds it
    entries = _visible(folder)
    sources = [_source(entry) for entry in entries if formats.is_slide(entry)]
    yield from sources
    taken = {file for source in sources for file in source.files}
    companions = formats.Companions([source.path for source in sources])
    for entry in entries:
        if entry in taken or entry.name.lower() in formats.SYSTEM_FOLDERS or entry in companions:
            continue
        if not entry.is_dir():
            if entry.suffix.lower() in formats.IMAGE_SUFFIXES:
                yield _source(entry)
        elif (entry / formats.MRXS_INDEX).exists():
            yield Source(_slide_id(entry.name), entry, fault=f"it is the data of {entry.name}.mrxs, which is missing")
        elif deep and not (entry / "zarr.json").exists():  # a cache
            yield from _search(entry, above | {real})


def _source(path: Path) -> Source:
    suffix = path.suffix.lower()
    stem = path.stem
    parts: Sequence[Path] = ()
    fault = formats.unread_format(path) if path.exists() else None
    if suffix == ".mrxs" and path.exists():
        folder = path.with_suffix("")
        if (folder / formats.MRXS_INDEX).is_file():
            parts = [file for file in _visible(folder) if file.suffix.lower() in (".dat", ".ini")]
        else:
            fault = (
                f'{path.name} is only a preview, and its folder "{folder.name}", with {formats.MRXS_INDEX} and the '
                ".dat files, is missing or incomplete; copy that folder beside it"
            )
    elif suffix in (".vms", ".vmu") and path.exists():
        values = {line.partition(b"=")[2].strip() for line in path.read_bytes().splitlines()}
        parts = sorted(filter(os.path.isfile, (path.parent / os.fsdecode(value) for value in values)))
    elif suffix == ".dcm" and path.exists():
        series = _dicom_series(path.parent)
        files = series.get(path, [path])
        path, *parts = files
        stem = path.parent.resolve().name if len(files) == len(series) else path.stem
    elif stem.lower().endswith(".ome"):
        stem = stem[: -len(".ome")]
    return Source(_slide_id(stem), path, tuple(parts), fault=fault)


def _slide_id(stem: str) -> str:
    return unicodedata.normalize("NFC", stem.encode(errors="surrogateescape").decode(errors="replace"))


@lru_cache(maxsize=1)
def _dicom_series(folder: Path) -> dict[Path, list[Path]]:
    """For each DICOM file of a folder, all the files of its slide: each level is a file of its own."""
    series: dict[object, list[Path]] = {}
    for path in _visible(folder):
        if path.suffix.lower() == ".dcm":
            try:
                header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
                key = header.SeriesInstanceUID
            except (pydicom.errors.InvalidDicomError, AttributeError, OSError, EOFError):
                key = path  # it fails by itself when it is opened
            series.setdefault(key, []).append(path)
    return {path: files for files in series.values() for path in files}


def _read_manifest(manifest: Path, folders: Sequence[Path]) -> list[Source]:
    sources = []
    for row in manifests.read_manifest(manifest):
        if row.mpp is not None and not is_plausible(row.mpp):
            low, high = PLAUSIBLE_MPP
            raise DataError(
                f"{manifest}, row {row.row}: an mpp of {row.mpp:g} is not between {low:g} and {high:g} µm/px"
            )
        source = _listed(manifest.parent, user_path(row.path), folders)
        sources.append(
            replace(
                source,
                slide_id=unicodedata.normalize("NFC", row.slide_id or source.slide_id),
                patient_id=row.patient_id,
                mpp=row.mpp,
                listed=row.has_patient_column,
            )
        )
    return sources


def _listed(folder: Path, written: Path, given_folders: Sequence[Path]) -> Source:
    """Find a manifest's slide: beside the manifest, in the working folder, or in a folder that was given with it."""
    path = folder / written if (folder / written).exists() or not written.exists() else written.absolute()
    is_mrxs_data = (path / formats.MRXS_INDEX).exists()
    if is_mrxs_data or not path.exists():
        has_extension = formats.is_slide(path) or path.suffix.lower() in formats.IMAGE_SUFFIXES
        slide_id = _source(path).slide_id if has_extension else _slide_id(path.name)
        places = [] if has_extension else [(path.parent, False), (written.absolute().parent, False)]
        if len(written.parts) == 1:
            places += [(given, True) for given in given_folders]
        for place, deep in places:
            matches = _slides_by_id(place, deep).get(slide_id, [])
            if matches := [source for source in matches if not has_extension or source.path.name == path.name]:
                scans = [source for source in matches if source.path.suffix.lower() not in formats.IMAGE_SUFFIXES]
                return reduce(_merged, scans or matches)
        if not is_mrxs_data:
            return Source(slide_id, path)
    if not path.is_dir() or formats.unread_format(path):
        return _source(path)
    inside = {source.path: source for source in _search(path)}
    if len(inside) != 1:
        raise DataError(f"{path} holds {len(inside)} slides; a row of a manifest must name one")
    return next(iter(inside.values()))
