"""Reading a cache from Python, in CPU-seconds: many small slides, and a few large ones. The features are random.

python -m benchmarks.cache_reads
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featcache.cache.recipe import Recipe
from featcache.cache.slide import CUTTING_VERSION, SlideData, SlideRecord
from featcache.cache.store import Cache
from featcache.cache.wrong_colours import with_wrong_colours_marked
from featcache.synthetic.tissue import draw_tissue

SHAPES = ((300, 100, 512), (12, 20_000, 1536))  # slides, patches of each, features
THUMBNAIL = (2048, 1536)  # as large as a real slide's


def write_set(folder: Path, slides: int, patches: int, dimension: int) -> None:
    rng = np.random.default_rng(0)
    data = SlideData(
        features=rng.standard_normal((patches, dimension), np.float32).astype(np.float16),
        coords=224 * np.column_stack(np.divmod(np.arange(patches), 200)),
        quality={name: rng.random(patches) for name in ("tissue", "pen", "edge", "focus", "coverage")},
        thumbnail=draw_tissue(*THUMBNAIL, mpp=1),
    )
    features = Cache(folder).create_set("random", Recipe({"encoder": "random"}, {}))
    for number in range(slides):
        record = SlideRecord(slide_id=f"{number:04}", fingerprint=str(number), cutting_version=CUTTING_VERSION)
        features.commit(record, data)


def measure(folder: Path) -> dict[str, float]:
    features = Cache(folder).open_set()
    older = {name: replace(record, cutting_version=1) for name, record in features.records().items()}
    calls: dict[str, Callable[[], Any]] = {
        "`Cache(...).open_set()`": lambda: Cache(folder).open_set(),
        "`records()`": features.records,
        "`features()` of every slide": lambda: [features.features(slide_id).shape for slide_id in older],
        "`dataset()`, one pass": lambda: [item["features"].shape for item in iter(features.dataset())],
        "`slide_means()`": features.slide_means,
        "`to_anndata()`": features.to_anndata,
        "The check for wrong colours, repeated, for slides of 0.1": lambda: with_wrong_colours_marked(features, older),
    }
    features.dataset(["0000"])[0]  # so that no import is timed
    features.to_anndata(["0000"])
    with_wrong_colours_marked(features, older)
    seconds = {}
    for name, call in calls.items():
        started = time.process_time()
        call()
        seconds[name] = time.process_time() - started
    return seconds


def main() -> None:
    columns = []
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            write_set(Path(scratch), *shape)
            columns.append(measure(Path(scratch)))
    headings = [f"{slides} slides of {patches:,} × {dimension:,}" for slides, patches, dimension in SHAPES]
    print(f"| Call | {' | '.join(headings)} |\n|{' --- |' * (len(SHAPES) + 1)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.3f}' for column in columns)} |")


if __name__ == "__main__":
    main()
