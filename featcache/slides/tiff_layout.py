"""Finding the pyramid and the scale in an Aperio, OME or generic TIFF file."""

import re
from typing import Any
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPages

from featcache.slides.reader import check_size
from featcache_stats.common.errors import SlideError

NOT_COLOUR = "it has no colours, so it is a label mask or a fluorescence channel, not a brightfield slide"
_MICRONS = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_BY_TAG = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1}
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(-?\d*[.,]?\d+(?:e[-+]?\d+)?)", re.IGNORECASE)

# The pages of one level: one, or one for each of red, green and blue.
Pages = list[TiffPage]


def find_pyramid(tiff: TiffFile) -> tuple[list[Pages], tuple[float, float] | None]:
    """Return the levels of the scan, from fine to coarse, and the µm/px that the file claims."""
    first = tiff.pages.first
    check_size(first.imagewidth, first.imagelength)
    levels, spacing = _ome_pyramid(tiff) if tiff.is_ome else (_page_pyramid(tiff), None)
    _check_brightfield(levels[0])
    return levels, spacing or _page_spacing(levels[0][0])


def _page_pyramid(tiff: TiffFile) -> list[Pages]:
    base = tiff.pages.first
    others = [page.aspage() for page in [*(TiffPages(base) if base.subifds else ()), *tiff.pages[1:]]]
    levels = [base]
    for page in sorted(others, key=lambda page: -page.imagewidth):
        if page.imagewidth < levels[-1].imagewidth and _is_level(page, base):
            levels.append(page)
    return [[page] for page in levels]


def _is_level(page: TiffPage, base: TiffPage) -> bool:
    """Tell a reduced copy of the scan from a label, a macro photograph or a padded level."""
    if not (page.is_tiled and base.is_tiled) or (page.samplesperpixel, page.dtype) != (
        base.samplesperpixel,
        base.dtype,
    ):
        return False
    skew = abs(base.imagelength * page.imagewidth - base.imagewidth * page.imagelength)
    return skew <= base.imagewidth + base.imagelength and not re.search(r"^(label|macro)\b", page.description, re.M)


def _ome_pyramid(tiff: TiffFile) -> tuple[list[Pages], tuple[float, float] | None]:
    def area(index: int) -> int:
        return tiff.series[index].keyframe.imagewidth * tiff.series[index].keyframe.imagelength

    largest, *others = sorted(range(len(tiff.series)), key=area, reverse=True)
    if others and 3 * area(others[0]) > area(largest):
        raise SlideError("it holds several scans; save each as a file of its own")
    series: Any = tiff.series[largest]
    if series.is_multifile or not set(series.axes) <= set("CYXS"):
        raise SlideError(f"it is a stack (axes {series.axes}) or spans several files; save one plane as one file")
    levels = [[page.aspage() for page in level.pages] for level in series.levels]
    levels[1:] = [pages for pages in levels[1:] if _is_level(pages[0], levels[0][0])]
    described = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")[largest]
    x, y = (
        float(described.get(name, 0)) * _MICRONS.get(described.get(f"{name}Unit", "µm"), 0)
        for name in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return levels, (x, y or x) if x else None


def _page_spacing(page: TiffPage) -> tuple[float, float] | None:
    if found := _APERIO_MPP.search(page.description):
        mpp = float(found[1].replace(",", "."))
        return mpp, mpp
    imagej_unit = re.search(r"^unit=(micron|um|µm|\\u00B5m)$", page.description, re.M)
    microns = 1 if imagej_unit else _MICRONS_BY_TAG.get(RESUNIT(page.resolutionunit))
    x, y = page.resolution
    return (microns / x, microns / y) if microns and x and y and "XResolution" in page.tags else None


def _check_brightfield(pages: Pages) -> None:
    page = pages[0]
    channels = len(pages) * page.samplesperpixel
    if channels < 3:
        raise SlideError(NOT_COLOUR)
    is_rgb = len(pages) == 1 and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and channels <= 4
    if page.dtype != "uint8" or not (is_rgb or channels == 3):
        raise SlideError(
            f"it has {channels} channels of {page.dtype}, like a fluorescence scan; a brightfield slide is 8-bit RGB"
        )
