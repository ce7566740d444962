"""Reading the XML annotations of Aperio ImageScope and of ASAP. Both count level-0 pixels from the slide's corner."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from featcache_stats.common.errors import DataError

Outline = NDArray[np.float64]  # (k, 2)

_APERIO_POLYGON = "0"
_APERIO_RECTANGLE = "1"
_APERIO_ELLIPSE = "2"
_ASAP_AREAS = ("Polygon", "Rectangle", "Spline")
_ASAP_EXCLUSIONS = ("_2", "exclusion", "exclude")  # the first two are CAMELYON's
_ELLIPSE_CORNERS = 256


@dataclass(frozen=True)
class Layer:
    """Outlines that add up, and outlines that are cut out of them."""

    positive: list[Outline] = field(default_factory=list)
    negative: list[Outline] = field(default_factory=list)


def read_layers(path: Path, *, has_bounds: bool) -> list[Layer]:
    """Read the areas of a file. Points, arrows and rulers enclose nothing and are passed over."""
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag == "ASAP_Annotations":
            return [_asap_layer(root)]
        if root.tag == "Annotations" and has_bounds:
            raise DataError(
                f"{path.name} is ImageScope's, which shows a slide of this kind cropped or turned, so its regions "
                "would be misplaced; draw them in QuPath or ASAP"
            )
        if root.tag == "Annotations":
            return [_aperio_layer(annotation) for annotation in root.findall("Annotation")]
        raise ValueError(f"it begins with <{root.tag}>")
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(
            f"{path.name} is not XML as Aperio ImageScope or ASAP saves it ({error}); save it again"
        ) from None


def _aperio_layer(annotation: ElementTree.Element) -> Layer:
    layer = Layer()
    ignored = annotation.get("Name", "").startswith("Ignore")
    for region in annotation.iterfind("Regions/Region"):
        kind = region.get("Type", _APERIO_POLYGON)
        if not kind.isdecimal():
            raise ValueError(f"a region has the type {kind!r}")
        outline = _points(region.findall("Vertices/Vertex"))
        if kind == _APERIO_ELLIPSE and len(outline) in (2, 4):
            outline = _ellipse(outline)
        elif kind == _APERIO_RECTANGLE and len(outline) == 2:
            outline = _rectangle(outline)
        is_area = kind in (_APERIO_POLYGON, _APERIO_RECTANGLE, _APERIO_ELLIPSE) and region.get("GeoShape") != "Points"
        if is_area and len(outline) >= 3:
            negative = ignored or region.get("NegativeROA") == "1"
            (layer.negative if negative else layer.positive).append(outline)
    return layer


def _asap_layer(root: ElementTree.Element) -> Layer:
    layer = Layer()
    for annotation in root.iterfind("Annotations/Annotation"):
        kind = annotation.get("Type", "Polygon")
        vertices = annotation.findall("Coordinates/Coordinate")
        outline = _points(sorted(vertices, key=lambda vertex: int(vertex.get("Order", 0))))
        if kind == "Rectangle" and len(outline) == 2:
            outline = _rectangle(outline)
        if kind in _ASAP_AREAS and len(outline) >= 3:
            group = annotation.get("PartOfGroup", "")
            negative = group.lower() in _ASAP_EXCLUSIONS or group.startswith("Ignore")
            (layer.negative if negative else layer.positive).append(outline)
    return layer


def _points(vertices: list[ElementTree.Element]) -> Outline:
    # ASAP writes a decimal comma where the computer's language has one.
    points = np.array([[float(vertex.get(axis, "").replace(",", ".")) for axis in "XY"] for vertex in vertices])
    if not (np.abs(points) < 1e8).all():
        raise ValueError("a coordinate is out of range")
    return points


def _rectangle(corners: Outline) -> Outline:
    (left, top), (right, bottom) = corners
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def _ellipse(corners: Outline) -> Outline:
    """The ellipse that fits the box with these corners."""
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return np.asarray((low + high) / 2 + (high - low) / 2 * np.column_stack([np.cos(angles), np.sin(angles)]))
