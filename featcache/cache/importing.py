"""Importing a folder of other tools' feature files as a set."""

import hashlib
import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.external_formats import HDF5_SUFFIXES, TENSOR_SUFFIXES, ExternalSlide, read_external
from featcache.cache.origin import Moves, origin_of
from featcache.cache.recipe import Recipe, differences
from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import Cache, FeatureSet
from featcache.cache.transfer import Imported
from featcache.progress import progress_bar
from featcache_stats.common.errors import DataError, SlideError, counted, examples
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

# What a file says of its slide beside the arrays, and a second import brings up to date.
DESCRIPTION = ("patient_id", "footprint", "width", "height", "bounds_x", "bounds_y", "in_microns", "origin")
NAMESAKE = (
    "the set holds other features under this id, which may have come from another folder; if this is another slide, "
    "rename its file or import it into another cache, and if it is a new version, `featcache remove` the old one first"
)


def _feature_files(folder: Path) -> dict[str, Path]:
    """Map slide ids to files. CLAM writes each slide twice; its HDF5 file wins, since that has the coordinates."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    paths = sorted(path for path in folder.rglob("*") if not _is_hidden(path.relative_to(folder)) and not path.is_dir())
    files: dict[str, Path] = {}
    for suffixes in (TENSOR_SUFFIXES, HDF5_SUFFIXES):
        found: dict[str, Path] = {}
        for path in paths:
            key = _slide_id(path).casefold()  # ids become folder names, and some file systems ignore case
            if path.suffix.lower() in suffixes and found.setdefault(key, path) != path:
                raise DataError(f"{found[key]} and {path} are the same slide; import one encoder's folder")
        files |= found
    if not files:
        raise DataError(f"{folder} has no .h5 or .pt files")
    return dict(sorted((_slide_id(path), path) for path in files.values()))


def _is_hidden(path: Path) -> bool:
    """Hidden folders hold old or deleted copies, as `.snapshot` and `.Trash` do."""
    return any(part.startswith(".") for part in path.parts)


def _slide_id(path: Path) -> str:
    """macOS stores an accent apart from its letter, and tables have them as one character."""
    return unicodedata.normalize("NFC", path.stem)


def _recipe(slide: ExternalSlide, name: str, encoder: str | None) -> Recipe:
    embedding = {
        "imported": True,
        "encoder": encoder or slide.encoder or name,
        "dimension": slide.features.shape[1],
        "magnification": slide.number("target_magnification"),
        "patch_microns": slide.stated_microns,
    }
    return Recipe({key: value for key, value in embedding.items() if value is not None}, sampling={})


def _usual_recipe(paths: list[Path], name: str, encoder: str | None) -> Recipe:
    """Take the commonest recipe of the first few readable files, so that one odd file does not define the set."""
    recipes = []
    causes = []
    for path in paths:
        try:
            recipes.append(_recipe(read_external(path), name, encoder))
        except SlideError as error:
            causes.append(f"{path.name}: {error}")
        if len(recipes) == 5:
            break
    if not recipes:
        raise DataError(f"no file in {paths[0].parent} holds features; {causes[0]}")
    counts = Counter(recipe.fingerprint for recipe in recipes)
    return max(recipes, key=lambda recipe: counts[recipe.fingerprint])


def _as_half(features: NDArray[Any]) -> NDArray[np.float16]:
    if 0 < np.abs(features).max() < 1e-5:
        raise SlideError("its features are all below 1e-5, too small for float16; scale every file by one factor")
    with np.errstate(over="ignore"):  # the commit refuses what overflowed
        return np.ascontiguousarray(features, dtype=np.float16)


def _fingerprint(features: NDArray[np.float16]) -> str:
    return hashlib.sha256(features.data).hexdigest()[:32]


def _grid_step(coords: NDArray[Any]) -> float | None:
    """Find the usual distance between neighbours in a row or a column."""
    ordered = [coords[np.lexsort(coords.T[::order])].astype(float) for order in (1, -1)]
    moves = np.concatenate([np.diff(positions, axis=0) for positions in ordered])
    steps = moves[(moves == 0).sum(axis=1) == 1].sum(axis=1)
    return Counter(steps.tolist()).most_common(1)[0][0] if len(steps) else None


def _convert(slide_id: str, path: Path, slide: ExternalSlide, slide_mpp: float | None) -> tuple[SlideRecord, SlideData]:
    features = _as_half(slide.features)
    coords = slide.coords
    mpp = slide.number("level0_mpp") or slide_mpp
    footprint = None
    if coords is not None:
        footprint = slide.microns or slide.number("patch_size_level0") or _grid_step(coords)
        if slide.microns and mpp:
            coords = coords / mpp
            footprint = slide.microns / mpp
        coords = np.rint(coords).astype(np.int32)
    patient_id = slide.attributes.get("patient_id")
    record = SlideRecord(
        slide_id=slide_id,
        origin=origin_of(path),
        fingerprint=_fingerprint(features),
        patient_id=patient_id if isinstance(patient_id, str) else None,
        footprint=footprint,
        mpp=mpp,
        width=slide.integer("level0_width"),
        height=slide.integer("level0_height"),
        bounds_x=slide.integer("bounds_x") or 0,
        bounds_y=slide.integer("bounds_y") or 0,
        max_patches=slide.integer("max_patches"),
        grid_patches=slide.integer("grid_patches"),
        in_microns=bool(slide.microns and not mpp),
        inputs={"coords": None if coords is None else hashlib.sha256(coords.tobytes()).hexdigest()[:32]},
        reader="import",
    )
    return record, SlideData(features=features, coords=coords)


def _store(features: FeatureSet, record: SlideRecord, data: SlideData) -> SlideRecord:
    stored = features.commit(record, data)
    stated = {name: value for name in DESCRIPTION if (value := getattr(record, name)) is not None}
    described = replace(stored, **stated)
    if described != stored:
        features.amend(described)
    return described


def _namesakes(files: Mapping[str, Path], cached: Mapping[str, SlideRecord]) -> set[str]:
    """Find the files that would replace the features of a file from another folder."""
    strangers = {
        slide_id: path
        for slide_id, path in files.items()
        if slide_id in cached and cached[slide_id].fingerprint and cached[slide_id].origin != origin_of(path)
    }
    fingerprints = dict(_fingerprints(strangers))
    unchanged = {slide_id for slide_id, found in fingerprints.items() if found == cached[slide_id].fingerprint}
    moves = Moves((cached[slide_id].origin, files[slide_id]) for slide_id in unchanged)
    # Version 0.1 kept no origins: a folder is known as its source by the files there that it imported.
    old_sources = {files[slide_id].parent for slide_id in unchanged if cached[slide_id].origin is None}
    return {
        slide_id
        for slide_id in fingerprints.keys() - unchanged
        if not moves.is_in_place_of(cached[slide_id].origin, files[slide_id])
        and not (cached[slide_id].origin is None and files[slide_id].parent in old_sources)
    }


def _fingerprints(files: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    for slide_id, path in files.items():
        with suppress(SlideError):  # it fails when it is imported
            yield slide_id, _fingerprint(_as_half(read_external(path).features))


def _warn_of_copies(records: Sequence[SlideRecord]) -> None:
    by_content = defaultdict(list)
    for record in records:
        by_content[record.fingerprint].append(record.slide_id)
    for twins in by_content.values():
        if len(twins) > 1:
            log.warning("These files hold the same features: %s", examples(twins))


def import_folder(
    folder: Path, cache: Cache, name: str, *, encoder: str | None = None, slide_mpp: float | None = None
) -> Imported:
    """Write each feature file under `folder` as a slide of the set `name`. A bad file fails alone."""
    files = _feature_files(folder)
    features = cache.create_set(name, _usual_recipe(list(files.values()), name, encoder))
    before = features.records()
    # Version 0.1 kept accents as the file had them, and such a slide must not be added a second time.
    files = {path.stem if path.stem in before else slide_id: path for slide_id, path in files.items()}
    records = []
    failures = dict.fromkeys(sorted(_namesakes(files, before)), NAMESAKE)
    if failures:
        log.warning("%s: %s", examples(failures), NAMESAKE)
    files = {slide_id: path for slide_id, path in files.items() if slide_id not in failures}
    old_stamp_files = 0
    with progress_bar("Importing", total=len(files), unit="slide") as bar:
        for slide_id, path in files.items():
            try:
                slide = read_external(path)
                if changes := differences(_recipe(slide, name, encoder).embedding, features.recipe.embedding):
                    raise SlideError(f"it differs from the rest of the set ({'; '.join(changes)})")
                records.append(_store(features, *_convert(slide_id, path, slide, slide_mpp)))
                old_stamp_files += slide.old_stamp
            except SlideError as error:
                features.failure_log.add(slide_id, str(error))
                failures[slide_id] = spelled(str(error))
                log.warning("%s: %s", path.name, failures[slide_id])
            bar.update()
    if old_stamp_files:
        log.info("In %s of STAMP 1, a step of 224 is taken as 256 µm, its default", counted(old_stamp_files, "file"))
    _warn_of_copies(records)
    known = [record for record in records if record.slide_id in before]
    unchanged = sum(replace(before[record.slide_id], origin=record.origin) == record for record in known)
    return Imported(features.name, written=len(records) - unchanged, unchanged=unchanged, failures=failures)
