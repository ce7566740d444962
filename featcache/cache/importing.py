"""Importing a folder of other tools' feature files as a set."""

import hashlib
import logging
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache.cache.api import ImportOptions, Transfer
from featcache.cache.foreign import HDF5_SUFFIXES, TENSOR_SUFFIXES, ForeignSlide, read_foreign
from featcache.cache.recipe import Recipe, differences
from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import Cache, FeatureSet
from featcache.progress import progress_bar
from featcache_stats.common.errors import DataError, SlideError, examples

logger = logging.getLogger(__name__)


def _feature_files(folder: Path) -> dict[str, Path]:
    """Map slide ids to files. CLAM writes each slide twice; its HDF5 file wins, since that has the coordinates."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    paths = sorted(path for path in folder.rglob("[!.]*") if not path.is_dir())
    files: dict[str, Path] = {}
    for suffixes in (TENSOR_SUFFIXES, HDF5_SUFFIXES):
        found: dict[str, Path] = {}
        for path in paths:
            if path.suffix.lower() in suffixes and found.setdefault(path.stem, path) != path:
                raise DataError(f"{found[path.stem]} and {path} are the same slide; import one encoder's folder")
        files |= found
    if not files:
        raise DataError(f"{folder} has no .h5 or .pt files")
    return dict(sorted(files.items()))


def _recipe(slide: ForeignSlide, options: ImportOptions) -> Recipe:
    embedding = {
        "imported": True,
        "encoder": options.encoder or slide.encoder or options.name,
        "dimension": slide.features.shape[1],
        "magnification": slide.number("target_magnification"),
        "patch_microns": slide.microns,
    }
    return Recipe({key: value for key, value in embedding.items() if value is not None}, sampling={})


def _usual_recipe(paths: list[Path], options: ImportOptions) -> Recipe:
    """Take the commonest recipe of the first few readable files, so that one odd file does not define the set."""
    recipes, causes = [], []
    for path in paths:
        try:
            recipes.append(_recipe(read_foreign(path), options))
        except SlideError as error:
            causes.append(f"{path.name}: {error}")
        if len(recipes) == 5:
            break
    if not recipes:
        raise DataError(f"no file in {options.folder} holds features; {causes[0]}")
    counts = Counter(recipe.fingerprint for recipe in recipes)
    return max(recipes, key=lambda recipe: counts[recipe.fingerprint])


def _as_half(features: NDArray[Any]) -> NDArray[np.float16]:
    if 0 < np.abs(features).max() < 1e-5:
        raise SlideError("its features are all below 1e-5, too small for float16; scale every file by one factor")
    with np.errstate(over="ignore"):  # the commit refuses what overflowed
        return np.ascontiguousarray(features, dtype=np.float16)


def _grid_step(coords: NDArray[Any]) -> float | None:
    """Find the usual distance between neighbours in a row or a column."""
    ordered = [coords[np.lexsort(coords.T[::order])].astype(float) for order in (1, -1)]
    moves = np.concatenate([np.diff(each, axis=0) for each in ordered])
    steps = moves[(moves == 0).sum(axis=1) == 1].sum(axis=1)
    return Counter(steps.tolist()).most_common(1)[0][0] if len(steps) else None


def _convert(slide_id: str, slide: ForeignSlide, slide_mpp: float | None) -> tuple[SlideRecord, SlideData]:
    features, coords = _as_half(slide.features), slide.coords
    mpp = slide.number("level0_mpp") or slide_mpp
    footprint = slide.microns or slide.number("patch_size_level0")
    if coords is not None:
        footprint = footprint or _grid_step(coords)
        if slide.microns and mpp:
            coords, footprint = coords / mpp, slide.microns / mpp
        coords = np.rint(coords).astype(np.int32)
    patient_id = slide.attributes.get("patient_id")
    record = SlideRecord(
        slide_id=slide_id,
        fingerprint=hashlib.sha256(features.data).hexdigest()[:32],
        patient_id=patient_id if isinstance(patient_id, str) else None,
        footprint=footprint,
        mpp=mpp,
        in_microns=bool(slide.microns and not mpp),
        inputs={"coords": None if coords is None else hashlib.sha256(coords.tobytes()).hexdigest()[:32]},
        reader="import",
    )
    return record, SlideData(features=features, coords=coords)


def _import_slide(features: FeatureSet, slide_id: str, path: Path, options: ImportOptions) -> SlideRecord:
    slide = read_foreign(path)
    if changes := differences(_recipe(slide, options).embedding, features.recipe.embedding):
        raise SlideError(f"it differs from the rest of the set ({'; '.join(changes)})")
    return features.commit(*_convert(slide_id, slide, options.slide_mpp))


def import_folder(options: ImportOptions) -> Transfer:
    files = _feature_files(Path(options.folder))
    features = Cache(options.cache).create_set(options.name, _usual_recipe(list(files.values()), options))
    before = features.records()
    records, failures = [], {}
    with progress_bar("Importing", total=len(files), unit="slide") as bar:
        for slide_id, path in files.items():
            try:
                records.append(_import_slide(features, slide_id, path, options))
            except SlideError as error:
                failures[slide_id] = str(error)
                features.record_failure(slide_id, str(error))
                logger.warning("%s: %s", path.name, error)
            bar.update()
    by_content = defaultdict(list)
    for record in records:
        by_content[record.fingerprint].append(record.slide_id)
    for twins in by_content.values():
        if len(twins) > 1:
            logger.warning("These files hold the same features: %s", examples(twins))
    unchanged = sum(before.get(record.slide_id) == record for record in records)
    return Transfer(features.name, written=len(records) - unchanged, unchanged=unchanged, failures=failures)
