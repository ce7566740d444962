"""From marked regions to a label for each cached patch."""

import logging
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.patches.regions import Region, rasterise, read_geojson
from featcache.selector.cvat import MarkedImage, read_cvat
from featcache_stats.common.errors import DataError, UsageError, examples, suggestion
from featcache_stats.common.options import Location
from featcache_stats.common.spelling import spelled

INCLUDED = 1
EXCLUDED = 0
UNMARKED = -1
_CVAT = (".xml", ".zip")
_GEOJSON = (".geojson", ".json")
_SAMPLES = 8  # points along a patch's side at which its regions are looked up

log = logging.getLogger(__name__)


def read_marks(locations: Sequence[Location]) -> list[MarkedImage]:
    images = []
    for path in map(Path, locations):
        files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        files = [file for file in files if file.suffix.lower() in _CVAT + _GEOJSON and file.is_file()]
        if not files:
            raise DataError(f"--regions: {path} is not an XML or GeoJSON file, nor a folder that holds one")
        for file in files:
            images += read_cvat(file) if file.suffix.lower() in _CVAT else [MarkedImage(file.name, read_geojson(file))]
    return [image for image in images if image.regions]


def slide_of(image: MarkedImage, slide_ids: Collection[str]) -> str | None:
    """Match names such as `a.png`, `batch/a.svs.jpg` and `a.geojson` to slide `a`."""
    file = PureWindowsPath(image.name)
    return next((name for name in (file.stem, PureWindowsPath(file.stem).stem, file.name) if name in slide_ids), None)


def meanings(images: Iterable[MarkedImage], include: Sequence[str], exclude: Sequence[str]) -> dict[str, int]:
    """Say which of the regions' labels mean INCLUDED and which EXCLUDED, whatever their case."""
    labels = sorted({region.label for image in images for region in image.regions})
    present = examples((f'"{label}"' for label in labels), 12) or "none"
    plain = {label: label.strip().lower() for label in labels}
    found: dict[str, int] = {}
    sides = [(INCLUDED, "--include", include, ("include",)), (EXCLUDED, "--exclude", exclude, ("exclude", "ignore"))]
    named = {name.strip().lower() for name in (*include, *exclude)}
    for meaning, flag, given, usual in sides:
        wanted = {name.strip().lower() for name in given}
        if absent := wanted - set(plain.values()):
            name = min(absent)
            raise DataError(f'{flag}: no region is labelled "{name}", only {present}{suggestion(name, labels)}')
        by_default = {name for name in plain.values() if name.startswith(usual)} - named
        chosen = [label for label in labels if plain[label] in (wanted or by_default)]
        if not chosen:
            raise DataError(f"say with {flag} which label marks the {flag[2:]}d regions; the labels are {present}")
        if not found.keys().isdisjoint(chosen):
            raise UsageError("--include and --exclude name the same label")
        found |= dict.fromkeys(chosen, meaning)
    if others := [f'"{label}"' for label in labels if label not in found]:
        log.warning(spelled("Regions labelled %s are not used; --include or --exclude adds them"), examples(others))
    return found


def label_patches(
    record: SlideRecord, coords: NDArray[np.integer], images: Iterable[MarkedImage], meaning: dict[str, int]
) -> NDArray[np.int8]:
    """Label each patch by what covers more than half of it. Where regions overlap, the smaller one decides."""
    assert record.width and record.height and record.footprint  # noqa: PT018 (extracted slides have them)
    regions = [region for image in images for region in _at_level_0(image, record) if region.label in meaning]
    regions.sort(key=lambda region: (-max(map(_area, region.rings)), -meaning[region.label]))
    scale = record.footprint / _SAMPLES
    corners = np.round(coords / scale).astype(np.intp)
    columns, rows = corners.max(0) + _SAMPLES
    canvas = np.full((rows, columns), UNMARKED, np.int8)
    for value, alike in groupby(regions, key=lambda region: meaning[region.label]):
        canvas[rasterise(alike, (rows, columns), scale, (0, 0))] = value
    under = np.lib.stride_tricks.sliding_window_view(canvas, (_SAMPLES, _SAMPLES))[corners[:, 1], corners[:, 0]]
    labels = np.full(len(coords), UNMARKED, np.int8)
    for value in (INCLUDED, EXCLUDED):
        labels[(under == value).mean((1, 2)) > 0.5] = value
    return labels


def _area(ring: NDArray[np.float64]) -> float:
    return cv2.contourArea(ring.astype(np.float32))


def _at_level_0(image: MarkedImage, record: SlideRecord) -> list[Region]:
    """An overview spans the whole slide, even if stretched to a square. QuPath counts from the slide's bounds."""
    scale = 1 if image.size is None else np.array([record.width, record.height]) / image.size
    origin = (record.bounds_x, record.bounds_y) if image.size is None else (0, 0)
    return [Region(region.label, [ring * scale + origin for ring in region.rings]) for region in image.regions]
