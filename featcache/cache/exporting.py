"""Exporting a set as HDF5 files that CLAM, TRIDENT and STAMP read."""

import io
import logging
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from featcache.cache.slide import SlideRecord
from featcache.cache.stamp_names import stamp_extractor, stamp_pools_otherwise
from featcache.cache.store import FeatureSet
from featcache.cache.transfer import Exported
from featcache.cache.wrong_colours import with_wrong_colours_marked
from featcache.progress import progress_bar
from featcache_stats.common.errors import DataError, counted, examples
from featcache_stats.common.outputs import OutputKind
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

CHECKSUM = "featcache_checksum"
ROWS_AT_ONCE = 4096


def _checksum(file: h5py.File) -> int:
    """Sum up every name, attribute and value in a file."""
    checksum = 0
    for node in (file, *file.values()):
        attributes = {name: str(value) for name, value in sorted(node.attrs.items()) if name != CHECKSUM}
        checksum = zlib.crc32(ascii([node.name, attributes]).encode(), checksum)
        if isinstance(node, h5py.Dataset):
            for start in range(0, len(node), ROWS_AT_ONCE):
                checksum = zlib.crc32(node[start : start + ROWS_AT_ONCE], checksum)
    return checksum


def _has_first_layout(file: h5py.File) -> bool:
    """Recognise an export of version 0.1, which had no checksum, by a set of attributes that no other tool writes."""
    attributes = set(file.attrs) - {"patient_id", "tile_size_px"}
    if set(file) == {"feats", "coords"}:
        return attributes == {"tile_size_um", "unit", "feat_type", "extractor", "level0_mpp"}
    return (
        set(file) - {"coords"} == {"features"}
        and attributes <= {"level0_mpp"}
        and set(file["features"].attrs) == {"name", "encoder"}
        and ("coords" not in file or {"patch_level", "name"} <= set(file["coords"].attrs))
    )


def _is_unchanged_export(path: Path) -> bool:
    try:
        with h5py.File(path, "r") as file:
            return file.attrs[CHECKSUM] == _checksum(file) if CHECKSUM in file.attrs else _has_first_layout(file)
    except (OSError, TypeError, ValueError, AttributeError):
        return False


# Without a file of receipts, since other tools take every file in the folder for a slide.
EXPORT = OutputKind("an unchanged export", recognise=_is_unchanged_export, keeps_receipts=False)


def _known(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _write_clam(file: h5py.File, features: FeatureSet, record: SlideRecord) -> None:
    if record.in_microns:
        raise DataError("its coordinates are microns; use --layout stamp, or import it again with --slide-mpp")
    file["features"] = features.whole(record, "features").astype(np.float32)
    file["features"].attrs.update(name=record.slide_id, encoder=features.recipe.embedding["encoder"])
    if "coords" in record.shapes:
        file["coords"] = features.whole(record, "coords").astype(np.int64)
        side = None if record.footprint is None else round(record.footprint)
        sizes = _known(patch_size=side, patch_size_level0=side, level0_width=record.width, level0_height=record.height)
        file["coords"].attrs.update(sizes, patch_level=0, name=record.slide_id)


def _write_stamp(file: h5py.File, features: FeatureSet, record: SlideRecord) -> None:
    embedding = features.recipe.embedding
    file["feats"] = features.whole(record, "features")
    microns = 1.0 if record.in_microns else record.mpp  # of one unit of the coordinates
    if "coords" not in record.shapes or microns is None or record.footprint is None:
        raise DataError("STAMP needs coordinates in microns; import it again with coords and --slide-mpp")
    file["coords"] = (features.whole(record, "coords") * microns).astype(np.float32)
    side = embedding["patch_size"] * embedding["mpp"] if "mpp" in embedding else record.footprint * microns
    sizes = _known(tile_size_um=round(side, 3), tile_size_px=embedding.get("patch_size"))
    extractor = stamp_extractor(embedding) or embedding["encoder"]
    file.attrs.update(sizes, unit="um", feat_type="tile", extractor=extractor)


def _description(record: SlideRecord) -> dict[str, Any]:
    """Give what an import needs in order to restore the slide's record."""
    return _known(
        patient_id=record.patient_id,
        level0_mpp=record.mpp,
        level0_width=record.width,
        level0_height=record.height,
        bounds_x=record.bounds_x,
        bounds_y=record.bounds_y,
        max_patches=record.max_patches,
        grid_patches=record.grid_patches,
    )


def _file_content(features: FeatureSet, record: SlideRecord, layout: str) -> memoryview:
    """Build a slide's file in memory: HDF5 crashes the process when a write to a disk fails."""
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        {"clam": _write_clam, "stamp": _write_stamp}[layout](file, features, record)
        file.attrs.update(_description(record))
        file.attrs[CHECKSUM] = _checksum(file)
    return content.getbuffer()


def _warn(features: FeatureSet, records: Mapping[str, SlideRecord], layout: str) -> None:
    if partial := [slide_id for slide_id, record in records.items() if record.partial]:
        log.warning(
            "Only a sample of the patches is cached for %s: %s", counted(len(partial), "slide"), examples(partial)
        )
    if layout == "stamp" and stamp_pools_otherwise(features.recipe.embedding):
        advice = "for its slide encoders, extract with --pooling class"
        log.warning(spelled(f"STAMP takes only this encoder's class token, and these features differ; {advice}"))


def export_set(features: FeatureSet, out: Path, *, layout: str, overwrite: bool) -> Exported:
    """Write a file for each slide into the folder `out`. A slide that cannot be exported fails alone."""
    records = with_wrong_colours_marked(features, features.records())
    paths = {slide_id: out / f"{slide_id}.h5" for slide_id in records}
    present = [path for path in paths.values() if path.exists()]
    EXPORT.check(*(paths.values() if overwrite or not present else present[:1]))
    if present and not overwrite:
        names = examples((path.name for path in present), 3)
        raise DataError(f"{out} already holds {names}; choose another --out or add --overwrite")
    _warn(features, records, layout)
    failures = {}
    with progress_bar("Exporting", total=len(records), unit="slide") as bar:
        for slide_id, record in records.items():
            try:
                content = _file_content(features, record, layout)
                with EXPORT.writing(paths[slide_id]) as partial:
                    partial.write_bytes(content)
            except DataError as error:
                failures[slide_id] = str(error)
                log.warning("%s: %s", slide_id, error)
            bar.update()
    written = {path.name for slide_id, path in paths.items() if slide_id not in failures}
    if others := sorted({path.name for path in out.glob("[!.]*.h5")} - written):
        log.warning(
            "%s also holds %s from before, which other tools will read along with this export: %s",
            out,
            counted(len(others), "file"),
            examples(others, 3),
        )
    return Exported(features.name, written=len(records) - len(failures), unchanged=0, failures=failures)
