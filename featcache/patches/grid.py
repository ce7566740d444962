"""Surveying a slide: its scale, its tissue and the grid of patches over that."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.patches.glass import impossible_glass
from featcache.patches.mosaic import TOLERANCE, choose_zoom
from featcache.patches.overview import read_overview, resized
from featcache.patches.regions import region_mask
from featcache.patches.sampling import Sampling
from featcache.patches.tissue import Masks, find_tissue
from featcache.slides.errors import ReaderError
from featcache.slides.reader import Pixels, Reader
from featcache.slides.scale import own_mpp, slide_mpp
from featcache_stats.common.errors import SlideError

MASK_MPP = 8.0
MAX_MASK_SIDE = 4096
THUMBNAIL_SIDES = (512, 2048)  # a small slide's is read finer than its mask, to reach the first
MAX_SCALE_ERROR = 0.0025  # half a pixel of a 200 px patch
MAX_CELLS = 16_000_000  # of the grid, with or without tissue


@dataclass(frozen=True)
class PatchGrid:
    """Where a slide's patches lie, with its scale and its tissue mask."""

    mpp: float
    own_mpp: float | None
    width: int
    height: int
    bounds: tuple[int, int]
    footprint: int
    coords: NDArray[np.int32]  # (n, 2), row by row
    quality: dict[str, NDArray[np.float32]]  # tissue, pen and edge
    thumbnail: Pixels
    mask: NDArray[np.bool_]
    pen_share: float  # of what is either tissue or pen
    corrupt: bool  # whether a corrupt tile was met on the way


def survey_slide(
    reader: Reader, sampling: Sampling, *, listed_mpp: float | None, fallback_mpp: float | None, regions: Path | None
) -> PatchGrid:
    mpp = slide_mpp(reader.spacing, listed=listed_mpp, fallback=fallback_mpp)
    if mpp > sampling.mpp * TOLERANCE:
        raise SlideError(
            f"at {mpp:.4g} µm/px it is coarser than the {sampling.mpp:g} µm/px asked for, and is not upsampled; "
            "choose a larger --mpp, or correct the scale in a manifest's mpp column"
        )
    width = reader.levels[0].width
    height = reader.levels[0].height
    size = width, height
    footprint = _footprint(reader, sampling.patch_size, sampling.mpp / mpp)
    if width * height > MAX_CELLS * footprint**2:
        raise SlideError(f"its grid would have more than {MAX_CELLS:,} cells; choose a larger --mpp or --patch-size")
    downsample = max(min(MASK_MPP / mpp, footprint / 4), max(size) / MAX_MASK_SIDE, 1)
    overview, corrupt = read_overview(reader, min(downsample, max(max(size) / THUMBNAIL_SIDES[0], 4)))
    if complaint := impossible_glass(overview):
        raise ReaderError(f"{complaint}; save it again as an RGB tiled TIFF")
    columns, rows = (max(1, round(side / downsample)) for side in size)
    found = find_tissue(resized(overview, columns, rows), sampling.tissue, without_pen=sampling.max_pen < 1)
    # What a corrupt tile hid may be tissue: its patches are tried, so that they are counted.
    tissue = found.tissue | (resized(corrupt.view(np.uint8), columns, rows) > 0) if corrupt.any() else found.tissue
    mask = tissue & region_mask(regions, tissue.shape, size, reader.bounds) if regions else tissue
    coords, quality = _lay_grid(Masks(mask, found.pen), sampling, size, footprint)
    if not len(coords):
        raise SlideError(_why_empty(found, mask, sampling, inside=regions, small=min(size) < footprint))
    quality["edge"] = _edge_distance(tissue, coords + footprint / 2, size) * np.float32(mpp * width / columns)
    reduction = min(1, THUMBNAIL_SIDES[1] / max(overview.shape))
    thumbnail = resized(overview, *(max(1, round(side * reduction)) for side in overview.shape[1::-1]))
    inked = np.count_nonzero(found.pen & ~tissue)
    return PatchGrid(
        mpp=mpp,
        own_mpp=own_mpp(reader.spacing),
        width=width,
        height=height,
        bounds=reader.bounds,
        footprint=footprint,
        coords=coords,
        quality=quality,
        thumbnail=thumbnail,
        mask=mask,
        pen_share=inked / (inked + np.count_nonzero(tissue)),
        corrupt=bool(corrupt.any()),
    )


def _footprint(reader: Reader, patch_size: int, downsample: float) -> int:
    """A patch's side at level 0, in whole decoded pixels where that is near enough, so that no patch is shifted."""
    level, shrink = choose_zoom(reader.levels, downsample)
    exact = patch_size * downsample
    pixel = reader.levels[level].downsample * shrink
    aligned = round(exact / pixel) * pixel
    return round(aligned if abs(aligned / exact - 1) <= MAX_SCALE_ERROR else exact)


def _lay_grid(
    masks: Masks, sampling: Sampling, size: tuple[int, int], footprint: int
) -> tuple[NDArray[np.int32], dict[str, NDArray[np.float32]]]:
    tissue, pen = (_cell_shares(mask, size, footprint) for mask in masks)
    keep = (tissue >= sampling.min_tissue - 1e-6) & (tissue > 0) & (pen <= sampling.max_pen + 1e-6)
    coords = (np.argwhere(keep)[:, ::-1] * footprint).astype(np.int32)
    return coords, {"tissue": tissue[keep], "pen": pen[keep]}


def _cell_shares(mask: NDArray[np.bool_], size: tuple[int, int], footprint: int) -> NDArray[np.float32]:
    """The exact share of each grid cell that the mask covers, from its summed-area table."""
    sums = cv2.integral(mask.view(np.uint8))
    area = 1.0
    for axis, side in enumerate(size[::-1]):
        cell = footprint * mask.shape[axis] / side
        edges = np.minimum(np.arange(math.ceil(side / footprint) + 1) * cell, mask.shape[axis])
        below = np.minimum(edges.astype(int), mask.shape[axis] - 1)
        low = np.take(sums, below, axis)
        high = np.take(sums, below + 1, axis)
        sums = np.diff(low + (high - low) * np.expand_dims(edges - below, 1 - axis), axis=axis)
        area *= cell
    return np.clip(np.round(sums / area, 6), 0, 1).astype(np.float32)


def _edge_distance(
    tissue: NDArray[np.bool_], centres: NDArray[np.floating], size: tuple[int, int]
) -> NDArray[np.float32]:
    """Mask pixels from each centre to the tissue's outer edge. Holes, such as vessels and fat, are no edge."""
    left, top, width, height = cv2.boundingRect(tissue.view(np.uint8))
    filled = np.pad(tissue[top : top + height, left : left + width], 1).view(np.uint8)
    outlines, _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(filled, outlines, -1, (1,), cv2.FILLED)
    distance = cv2.distanceTransform(filled, cv2.DIST_L2, cv2.DIST_MASK_5)
    places = (centres / size * tissue.shape[::-1]).astype(int) - (left, top) + 1
    columns, rows = np.clip(places, 0, (width + 1, height + 1)).T
    return np.asarray(distance[rows, columns], np.float32)


def _why_empty(found: Masks, mask: NDArray[np.bool_], sampling: Sampling, *, inside: Path | None, small: bool) -> str:
    if small:
        return "it is smaller than one patch; choose a smaller --mpp or --patch-size"
    if not found.tissue.any():
        seen = "it holds only pen ink, or is a label mask" if found.pen.any() else "the slide is blank"
        if sampling.tissue == "smear":
            seen = "nothing is in the colour range of a smear"
        return f"no tissue found: {seen}; if that is wrong, use --tissue all with --regions"
    if inside and not mask.any():
        return f"no tissue lies inside the regions of {inside.name}; check that they were drawn on this slide"
    return (
        f"almost no tissue found: no patch is at least {sampling.min_tissue:.0%} tissue and at most "
        f"{sampling.max_pen:.0%} pen; see --min-tissue and --max-pen"
    )
