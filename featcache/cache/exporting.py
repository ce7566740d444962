"""Exporting a set as HDF5 files that CLAM, TRIDENT and STAMP read."""

import logging
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from featcache.cache.api import ExportOptions, Transfer
from featcache.cache.slide import SlideRecord
from featcache.cache.store import Cache, FeatureSet
from featcache.progress import progress_bar
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.files import replacing

logger = logging.getLogger(__name__)


def _known(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _write_clam(file: h5py.File, features: FeatureSet, record: SlideRecord) -> None:
    embedding = features.recipe.embedding
    if record.in_microns:
        raise DataError("its coordinates are microns; use --layout stamp, or import it again with --slide-mpp")
    file["features"] = features.features(record.slide_id).astype(np.float32)
    file["features"].attrs.update(name=record.slide_id, encoder=embedding["encoder"])
    if "coords" in record.shapes:
        file["coords"] = features.coords(record.slide_id).astype(np.int64)
        side = None if record.footprint is None else round(record.footprint)
        sizes = _known(patch_size=side, patch_size_level0=side, level0_width=record.width, level0_height=record.height)
        file["coords"].attrs.update(sizes, patch_level=0, name=record.slide_id)


def _write_stamp(file: h5py.File, features: FeatureSet, record: SlideRecord) -> None:
    embedding = features.recipe.embedding
    microns = 1.0 if record.in_microns else record.mpp  # of one unit of the coordinates
    if "coords" not in record.shapes or microns is None or record.footprint is None:
        raise DataError("STAMP needs coordinates in microns; import it again with coords and --slide-mpp")
    file["feats"] = features.features(record.slide_id)
    file["coords"] = (features.coords(record.slide_id) * microns).astype(np.float32)
    side = embedding["patch_size"] * embedding["mpp"] if "mpp" in embedding else record.footprint * microns
    sizes = _known(tile_size_um=round(side, 3), tile_size_px=embedding.get("patch_size"))
    file.attrs.update(sizes, unit="um", feat_type="tile", extractor=embedding["encoder"])


def export_set(options: ExportOptions) -> Transfer:
    features = Cache(options.cache).open_set(options.features)
    records = features.records()
    paths = {slide_id: Path(options.out, f"{slide_id}.h5") for slide_id in records}
    if not options.overwrite and (present := [path.name for path in paths.values() if path.exists()]):
        raise DataError(f"{options.out} already holds {examples(present, 3)}; choose another --out or add --overwrite")
    write = {"clam": _write_clam, "stamp": _write_stamp}[options.layout]
    failures = {}
    with progress_bar("Exporting", total=len(records), unit="slide") as bar:
        for slide_id, record in records.items():
            try:
                with replacing(paths[slide_id]) as partial, h5py.File(partial, "w") as file:
                    write(file, features, record)
                    file.attrs.update(_known(patient_id=record.patient_id, level0_mpp=record.mpp))
            except DataError as error:
                failures[slide_id] = str(error)
                logger.warning("%s: %s", slide_id, error)
            bar.update()
    return Transfer(features.name, written=len(records) - len(failures), unchanged=0, failures=failures)
