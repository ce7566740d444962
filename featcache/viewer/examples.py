"""Pictures of chosen patches, from cached pixels or else from the slides' files."""

import base64
import logging
from collections.abc import Iterable
from contextlib import closing

import numpy as np
import pandas as pd

from featcache.cache.pixels import encode_image
from featcache.cache.slide import SlideRecord
from featcache.mil.data.positions import grid_step
from featcache.patches.overview import resized
from featcache.slides.reader import Pixels
from featcache.slides.sources import Source
from featcache.viewer.exploration import CohortFindings
from featcache.viewer.slide_files import SlideFiles, SlideImage
from featcache_stats.common.errors import SlideError

log = logging.getLogger(__name__)

SIZE = 224
IN_A_ROW = 8


def showable(findings: CohortFindings, files: SlideFiles) -> pd.DataFrame:
    """Return those of the sampled patches of which there can be a picture."""
    in_file = [slide.id in files.found and "coords" in slide.record.shapes for slide in findings.sample.slides]
    patches = findings.patches
    return patches[patches["cached"] | np.array(in_file)[patches["slide"]]]


def first_few(patches: pd.DataFrame, key: pd.Series) -> list[int]:
    """Choose the patches with the lowest `key`, taking no second one of a patient while another has given none."""
    ordered = patches.loc[key.reindex(patches.index).dropna().sort_values(kind="stable").index]
    turn = ordered.groupby("patient").cumcount()
    return key[turn.sort_values(kind="stable").index[:IN_A_ROW]].sort_values(kind="stable").index.tolist()


def pictures(findings: CohortFindings, files: SlideFiles, wanted: Iterable[int]) -> dict[int, str]:
    """Map patches to data URLs, opening each slide once. One that cannot be read is left out."""
    found: dict[int, Pixels | None] = {}
    for place, own in findings.patches.loc[sorted(set(wanted))].groupby("slide"):
        record = findings.sample.slides[place].record
        cached = own["row"][own["cached"]]
        if len(cached):
            kept = findings.feature_set.pixels(record.slide_id)
            found.update(zip(cached.index, kept.read(np.searchsorted(kept.rows, cached).tolist()), strict=True))
        if len(cached) < len(own):
            found |= _from_file(findings, files.found[record.slide_id], record, own["row"][~own["cached"]])
    return {patch: _data_url(pixels) for patch, pixels in found.items() if pixels is not None}


def _from_file(
    findings: CohortFindings, source: Source, record: SlideRecord, rows: pd.Series
) -> dict[int, Pixels | None]:
    try:
        image = SlideImage(source, record)
    except SlideError as error:
        log.warning('No patch of slide "%s" is shown: %s', record.slide_id, error)
        return {}
    with closing(image):
        coords = findings.feature_set.coords(record.slide_id)
        side = (record.footprint or grid_step(coords)) * image.pixels_per_unit
        corners = zip(rows.index, coords[rows] * image.pixels_per_unit, strict=True)
        return {patch: image.square(left, top, side, SIZE) for patch, (left, top) in corners}


def _data_url(pixels: Pixels) -> str:
    small = resized(pixels, SIZE, SIZE) if len(pixels) > SIZE else pixels
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(small, quality=80)).decode()
