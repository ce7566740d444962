"""Finding cached slides that an older featcache read in the wrong colour space, without their files.

The evidence is the thumbnail, which the reader of the patches made. Later versions check a slide as they read it.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.cache.slide_store import SlideStore
from featcache.patches.glass import impossible_glass
from featcache_stats import __version__
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.errors import DamagedSlideError
from featcache_stats.common.library_caches import private_temporary_folder

_FIRST_CHECKED_VERSION = 2
_SIDE = 128  # at least, of the picture that is looked at; a JPEG decoder is quicker for a small one
_PIXELS = 4096  # at least, that the tissue's colours are taken from


def wrong_colours(features: SlideStore, record: SlideRecord) -> str | None:
    """Say why a slide's features are known to be wrong, if they are. The thumbnail is always looked at afresh."""
    return _judge(features, record, right=set()) if _is_suspect(record) else None


def with_wrong_colours_marked(features: SlideStore, records: Mapping[str, SlideRecord]) -> dict[str, SlideRecord]:
    """Return the records, with `damage` set on those that are known to be wrong. The cache is not written.

    Looking at a thumbnail takes ten times as long as reading it, so the hashes of those that passed are kept in the
    user's temporary folder for later commands.
    """
    marked = dict(records)
    suspects = {slide_id: record for slide_id, record in records.items() if _is_suspect(record)}
    if not suspects:
        return marked
    with _passed_thumbnails() as right, ThreadPoolExecutor(usable_cpus()) as pool:
        causes = pool.map(partial(_judge, features, right=right), suspects.values())
        for (slide_id, record), cause in zip(suspects.items(), causes, strict=True):
            marked[slide_id] = replace(record, damage=cause)
    return marked


@contextmanager
def _passed_thumbnails() -> Iterator[set[str]]:
    """Yield the hashes that earlier commands kept, and keep those that are added. Losing them costs only time."""
    name = f"right-colours-{__version__}"
    known: set[str] = set()
    with suppress(OSError):
        known.update((private_temporary_folder() / name).read_text(errors="replace").split())
    right = set(known)
    yield right
    with suppress(OSError), (private_temporary_folder() / name).open("a") as file:
        file.writelines(f"{checksum}\n" for checksum in right - known)


def _judge(features: SlideStore, record: SlideRecord, right: set[str]) -> str | None:
    """Look at a slide's thumbnail, unless its hash is among the `right` ones, which it joins if it passes."""
    try:
        encoded = features.whole(record, "thumbnail")
    except DamagedSlideError as error:
        return error.damage
    checksum = hashlib.sha256(encoded.data).hexdigest()[:32]
    if checksum not in right:
        picture = simplejpeg.decode_jpeg(encoded, min_height=_SIDE, min_width=_SIDE)
        if cause := impossible_glass(picture) or _impossible_tissue(picture):
            return f"an older featcache misread it: {cause}"
        right.add(checksum)
    return None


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
