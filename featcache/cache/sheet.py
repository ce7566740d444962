"""A page of thumbnails with the patches drawn on them, outliers first."""

import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.cache.pixels import encode_image
from featcache.cache.slide import SlideRecord
from featcache.cache.slide_store import SlideStore
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.outputs import OutputKind, head_matches
from featcache_stats.common.pages import write_page

SLIDE_PAGE = OutputKind(
    "a page of slides", recognise=head_matches(r"<!DOCTYPE html>\s.*<title>(Slides of |Dry run<).*\n\.cards figure \{")
)

SIDE = 400  # of a thumbnail, in pixels
MOST_CARDS = 1000  # about 30 MB
OUTLIER = 3.5  # robust standard deviations from the cohort's median
OUTLINE = (0, 110, 60)
# Each measure's name on the page, whether it is compared as a logarithm, and the least spread that is assumed, so
# that a trifle does not stand out in a cohort whose slides all agree.
MEASURES = {
    "patches": ("patch count", True, 0.3),
    "focus": ("focus", True, 0.15),
    "tissue": ("tissue share", False, 0.03),
    "coverage": ("cell coverage", False, 0.03),
    "pen": ("pen share", False, 0.003),
}


@dataclass(frozen=True)
class Card:
    slide_id: str
    measures: Mapping[str, float]
    picture: Callable[[], bytes] | None  # a JPEG, drawn only if the card is shown


def _draw(thumbnail: NDArray[np.uint8], coords: NDArray[Any], footprint: float, width: int) -> bytes:
    shrink = SIDE / max(thumbnail.shape[:2])
    size = [max(1, round(side * shrink)) for side in thumbnail.shape[1::-1]]
    picture = cv2.resize(thumbnail, size, interpolation=cv2.INTER_AREA)
    scale = size[0] / width
    boxes = np.rint(np.hstack([coords, coords + footprint]) * scale).astype(int)
    marked = picture.copy()
    outlined = footprint * scale >= 6  # smaller patches would be all outline, so they are tinted instead
    for left, top, right, bottom in np.unique(boxes, axis=0).tolist():
        cv2.rectangle(marked, (left, top), (right, bottom), OUTLINE, 1 if outlined else cv2.FILLED)
    strength = 0.8 if outlined else 0.3
    return encode_image(np.asarray(cv2.addWeighted(marked, strength, picture, 1 - strength, 0)), 75)


def card(
    slide_id: str,
    thumbnail: NDArray[np.uint8],
    coords: NDArray[Any],
    footprint: float,
    width: int,
    quality: Mapping[str, float],
) -> Card:
    """Make the card of a slide that is not in a cache; `quality` holds the mean of each known measure."""
    picture = _draw(thumbnail, coords, footprint, width)
    return Card(slide_id, {"patches": len(coords), **quality}, lambda: picture)


def cached_card(features: SlideStore, record: SlideRecord, label: str) -> Card:
    def draw(footprint: float, width: int) -> bytes:
        return _draw(features.thumbnail(record.slide_id), features.coords(record.slide_id), footprint, width)

    picture = None
    if "thumbnail" in record.shapes and record.footprint and record.width:
        picture = partial(draw, record.footprint, record.width)
    return Card(label, {"patches": record.patches, **record.quality}, picture)


def _deviations(cards: list[Card]) -> list[dict[str, float]]:
    """For each card, how far each measure lies from the cohort's median, in robust standard deviations."""
    found: list[dict[str, float]] = [{} for _ in cards]
    for measure, (_, logarithmic, least_spread) in MEASURES.items():
        having = [index for index, slide in enumerate(cards) if measure in slide.measures]
        if not having:
            continue
        values = np.array([cards[index].measures[measure] for index in having], dtype=float)
        values = np.log1p(values) if logarithmic else values
        offsets = values - np.median(values)
        spread = max(1.4826 * float(np.median(np.abs(offsets))), least_spread)
        for index, offset in zip(having, offsets, strict=True):
            found[index][measure] = offset / spread
    return found


def _shown(slide: Card, deviations: dict[str, float]) -> dict[str, Any]:
    return {
        "slide_id": slide.slide_id,
        "picture": slide.picture and b64encode(slide.picture()).decode(),
        "measures": {MEASURES[name][0]: slide.measures[name] for name in deviations},
        "flags": [
            f"{'high' if far > 0 else 'low'} {MEASURES[name][0]}"
            for name, far in deviations.items()
            if abs(far) > OUTLIER
        ],
    }


def write_sheet(path: Path, title: str, cards: Iterable[Card], failures: Mapping[str, str]) -> None:
    every = list(cards)
    ranked = sorted(zip(every, _deviations(every), strict=True), key=lambda pair: -math.hypot(*pair[1].values()))
    with ThreadPoolExecutor(usable_cpus()) as pool:
        shown = list(pool.map(lambda pair: _shown(*pair), ranked[:MOST_CARDS]))
    template = Path(__file__).with_name("sheet.html")
    with SLIDE_PAGE.writing(path) as page:
        write_page(page, template, title=title, cards=shown, total=len(every), failures=failures)
