"""Regions that the user drew: QuPath's GeoJSON, Aperio's or ASAP's XML, or a mask image that spans the slide."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featcache.patches.xml_regions import Layer, read_layers
from featcache_stats.common.errors import DataError

_FRACTION_BITS = 4  # OpenCV takes sub-pixel positions as fixed-point numbers
_MAX_SKEW = 0.02  # between the shapes of a mask image and its slide


@dataclass(frozen=True)
class Region:
    """A polygon in QuPath's coordinates: level-0 pixels from where the slide's bounds start."""

    label: str  # its class, or "" if it has none
    rings: list[NDArray[np.float64]]  # each (k, 2): the outline, then any holes


def read_geojson(path: Path) -> list[Region]:
    """Read the polygons of a file. Points and lines enclose nothing and are passed over."""
    try:
        return list(_regions(json.loads(path.read_bytes()), ""))
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise DataError(f"{path.name} is not GeoJSON as QuPath exports it ({error}); export it again") from None


def _regions(node: Any, label: str) -> Iterator[Region]:
    if isinstance(node, list):
        for child in node:
            yield from _regions(child, label)
    elif node["type"] in ("FeatureCollection", "GeometryCollection"):
        yield from _regions(node["features" if node["type"] == "FeatureCollection" else "geometries"], label)
    elif node["type"] == "Feature":
        kind = (node.get("properties") or {}).get("classification") or ""
        name = kind if isinstance(kind, str) else kind.get("name") or ": ".join(kind.get("names", ()))
        yield from _regions(node["geometry"] or [], name)
    elif node["type"] in ("Polygon", "MultiPolygon"):
        for polygon in [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]:
            rings = [np.array(ring, np.float64)[:, :2] for ring in polygon]
            if not all(ring.shape[1] == 2 and (np.abs(ring) < 1e8).all() for ring in rings):
                raise ValueError("a coordinate is out of range")
            yield Region(label, rings)


def rasterise(
    regions: Iterable[Region], shape: tuple[int, int], scale: float | tuple[float, float], origin: tuple[int, int]
) -> NDArray[np.bool_]:
    """Draw regions on a mask whose pixels span `scale` level-0 pixels, for a slide whose bounds start at `origin`."""
    mask = np.zeros(shape, np.uint8)
    for region in regions:
        rings = [
            np.round(((ring + origin) / scale - 0.5) * 2**_FRACTION_BITS).astype(np.int32) for ring in region.rings
        ]
        cv2.fillPoly(mask, rings, (1,), shift=_FRACTION_BITS)
    return mask.view(bool)


def region_mask(
    path: Path, shape: tuple[int, int], size: tuple[int, int], origin: tuple[int, int]
) -> NDArray[np.bool_]:
    """Read a file of any kind as a mask of `shape`, for a slide whose level 0 has `size`."""
    scale = size[0] / shape[1], size[1] / shape[0]
    if path.suffix.lower() == ".xml":
        return _layers_mask(read_layers(path, has_bounds=any(origin)), shape, scale)
    if path.suffix.lower() not in (".geojson", ".json"):
        return _image_mask(path, shape, size)
    regions = read_geojson(path)
    ignored = [region for region in regions if region.label.startswith("Ignore")]
    wanted = [region for region in regions if not region.label.startswith("Ignore")]
    inside = rasterise(wanted, shape, scale, origin) if wanted or not ignored else np.ones(shape, bool)
    return inside & ~rasterise(ignored, shape, scale, origin)


def _layers_mask(layers: list[Layer], shape: tuple[int, int], scale: tuple[float, float]) -> NDArray[np.bool_]:
    """A negative region is cut out of its own layer, or out of everything if its layer holds nothing else."""

    def drawn(outlines: list[NDArray[np.float64]]) -> NDArray[np.bool_]:
        return rasterise([Region("", [outline]) for outline in outlines], shape, scale, (0, 0))

    wanted = [layer for layer in layers if layer.positive]
    ignored = [outline for layer in layers if not layer.positive for outline in layer.negative]
    inside = np.full(shape, bool(ignored) and not wanted)
    for layer in wanted:
        inside |= drawn(layer.positive) & ~drawn(layer.negative)
    return inside & ~drawn(ignored)


def _image_mask(path: Path, shape: tuple[int, int], size: tuple[int, int]) -> NDArray[np.bool_]:
    try:
        with Image.open(path, formats=("PNG", "TIFF")) as image:
            bands = {name: np.asarray(band) != 0 for name, band in zip(image.getbands(), image.split(), strict=True)}
    except (OSError, Image.DecompressionBombError) as error:
        raise DataError(
            f"the mask {path.name} cannot be read ({type(error).__name__}); save it as a smaller PNG"
        ) from None
    opaque = bands.pop("A", True)
    marked = reduce(np.logical_or, bands.values()) & opaque
    height, width = marked.shape
    if abs(height - width * size[1] / size[0]) > 1 + size[1] / size[0] + _MAX_SKEW * height:
        raise DataError(
            f"the mask {path.name} has {width} × {height} pixels, which is not the shape of the slide "
            f"({size[0]} × {size[1]}); it must span the whole slide"
        )
    return cv2.resize(np.where(marked, np.uint8(255), np.uint8(0)), shape[::-1], interpolation=cv2.INTER_AREA) > 127
