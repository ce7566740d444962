"""Reading the regions of a "CVAT for images" export: the ZIP file, or the XML file in it."""

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.regions import Region
from featcache_stats.common.errors import DataError

Ring = NDArray[np.float64]

_LONGEST_SIDE = 2**15  # of an image with a brush mask, which is drawn in memory


@dataclass(frozen=True)
class MarkedImage:
    """The regions drawn on a slide. With a `size` they are in the pixels of an overview of that width and height."""

    name: str
    regions: list[Region]
    size: tuple[int, int] | None = None


def read_cvat(path: Path) -> list[MarkedImage]:
    """Read polygons, boxes, ellipses and brush masks. Lines and points enclose nothing and are passed over."""
    advice = 'export the task again as "CVAT for images"'
    try:
        images = [_image(image) for image in _parse(path).iterfind("image")]
    except (ElementTree.ParseError, zipfile.BadZipFile, ValueError, LookupError) as error:
        raise DataError(f"{path.name} is not XML as CVAT exports it ({error}); {advice}") from None
    if not images:
        raise DataError(f"{path.name} holds no <image>; {advice}")
    return images


def _parse(path: Path) -> ElementTree.Element:
    if path.suffix.lower() != ".zip":
        return ElementTree.parse(path).getroot()
    with zipfile.ZipFile(path) as archive, archive.open("annotations.xml") as file:
        return ElementTree.parse(file).getroot()


def _image(image: ElementTree.Element) -> MarkedImage:
    name = image.attrib["name"]
    size = (int(image.attrib["width"]), int(image.attrib["height"]))
    regions = [Region(shape.attrib["label"], rings) for shape in image for rings in _polygons(shape)]
    if min(size) < 1 or not all((np.abs(ring) <= 4 * max(size)).all() for region in regions for ring in region.rings):
        raise ValueError(f'a region of "{name}" lies far outside its image')
    return MarkedImage(name, regions, size)


def _polygons(shape: ElementTree.Element) -> list[list[Ring]]:
    def numbers(*names: str) -> Ring:
        return np.array([float(shape.attrib[name]) for name in names])

    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.attrib["points"].split(";")]
        return [[np.array([(float(x), float(y)) for x, y in points])]]
    if shape.tag == "mask":
        return _outlines(shape)
    if shape.tag == "box":
        first = numbers("xtl", "ytl")
        last = numbers("xbr", "ybr")
        centre = (first + last) / 2
        offsets = (last - first) / 2 * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    elif shape.tag == "ellipse":
        angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
        centre = numbers("cx", "cy")
        offsets = numbers("rx", "ry") * np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        return []
    turn = math.radians(float(shape.get("rotation", 0)))  # clockwise on the screen, about the centre
    return [[centre + offsets @ [(math.cos(turn), math.sin(turn)), (-math.sin(turn), math.cos(turn))]]]


def _outlines(shape: ElementTree.Element) -> list[list[Ring]]:
    """A brush mask is run lengths, row by row within its box, that start with unmarked pixels."""
    left, top, width, height = (int(shape.attrib[name]) for name in ("left", "top", "width", "height"))
    runs = [int(run) for run in shape.attrib["rle"].split(",")]
    if max(width, height) > _LONGEST_SIDE or sum(runs) != width * height or min(runs) < 0:
        raise ValueError("a mask's runs do not fill its box")
    mask = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(height, width)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [[contour[:, 0] + np.array([left + 0.5, top + 0.5]) for contour in contours]] if contours else []
