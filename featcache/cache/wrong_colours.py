"""Finding cached slides that an older featcache read in the wrong colour space, without their files.

The evidence is the thumbnail, which the reader of the patches made. Later versions check a slide as they read it.
"""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.cache.slide_store import SlideStore
from featcache.patches.glass import impossible_glass
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.errors import DamagedSlideError

_FIRST_CHECKED_VERSION = 2
_SIDE = 128  # at least, of the picture that is looked at; a JPEG decoder is quicker for a small one
_PIXELS = 4096  # at least, that the tissue's colours are taken from


def wrong_colours(features: SlideStore, record: SlideRecord) -> str | None:
    """Say why a slide's features are known to be wrong, if they are."""
    if not _is_suspect(record):
        return None
    try:
        encoded = features.whole(record, "thumbnail")
    except DamagedSlideError as error:
        return error.damage
    picture = simplejpeg.decode_jpeg(encoded, min_height=_SIDE, min_width=_SIDE)
    cause = impossible_glass(picture) or _impossible_tissue(picture)
    return cause and f"an older featcache misread it: {cause}"


def with_wrong_colours_marked(features: SlideStore, records: Mapping[str, SlideRecord]) -> dict[str, SlideRecord]:
    """Return the records, with `damage` set on those that are known to be wrong. Nothing is written."""
    marked = dict(records)
    suspects = {slide_id: record for slide_id, record in records.items() if _is_suspect(record)}
    with ThreadPoolExecutor(usable_cpus()) as pool:
        causes = pool.map(partial(wrong_colours, features), suspects.values())
        for (slide_id, record), cause in zip(suspects.items(), causes, strict=True):
            marked[slide_id] = replace(record, damage=cause)
    return marked


def _is_suspect(record: SlideRecord) -> bool:
    return record.cutting_version < _FIRST_CHECKED_VERSION and "thumbnail" in record.shapes and not record.damage


def _impossible_tissue(picture: NDArray[np.uint8]) -> str | None:
    """Recognise the same confusions on a slide that shows no glass.

    Any stain darkens green along with red. Where RGB and YCbCr were confused, green stays in the middle of its range
    whatever red does, and blue either follows red (converted twice) or stays level too (not converted).
    """
    step = max(1, math.isqrt(picture.size // 3 // _PIXELS))
    pixels = picture[::step, ::step].reshape(-1, 3)
    pixels = pixels[pixels.min(axis=1) < 250]  # white fills the tiles that a scanner skipped
    if len(pixels) < 1000:
        return None
    spread = np.cov(pixels.T)
    red, _, blue = spread.diagonal()
    median, brightest = np.percentile(pixels[:, 1], [50, 99])
    green_is_level = red > 8**2 and spread[0, 1] < 0.15 * red and median > 90 and brightest < 190
    blue_fits = blue < 0.6**2 * red or spread[0, 2] > 0.5 * np.sqrt(red * blue)
    if green_is_level and blue_fits:
        return "its tissue has colours that no stain gives"
    return None
