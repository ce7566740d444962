"""The cohort's page on 500 slides of 10,000 patches, and the viewer's tiles on a slide of 100,000 × 80,000 pixels.

python -m benchmarks.viewer [explore] [tiles]

All data is synthetic. `explore` writes 5 GB to the temporary folder.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

import featcache
from benchmarks.extraction_slides import SLIDES, slide
from benchmarks.parts import Row, run_parts
from benchmarks.scale import timed
from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData, SlideRecord
from featcache.viewer.tiles import TILE_SIZE, TilePyramid

PATIENTS = 500
PATCHES = 10_000
WIDTH = 512
LARGEST = "40x-ycbcr-256-sparse"
TILES_A_ZOOM = 40


def explore(folder: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(12, WIDTH))
    pool = (kinds[rng.integers(12, size=4 * PATCHES)] + rng.normal(size=(4 * PATCHES, WIDTH))).astype(np.float16)
    table = pd.DataFrame({"patient_id": [f"p{number}" for number in range(PATIENTS)]})
    table = table.assign(hospital=rng.choice(list("ABCDEFGH"), PATIENTS), mutant=rng.integers(2, size=PATIENTS))
    table.to_csv(folder / "clinical.csv", index=False)
    features = featcache.Cache(folder / "cache").create_set("random", Recipe({"encoder": "random"}, {}))
    for patient in table["patient_id"]:
        bag = pool[rng.choice(len(pool), PATCHES, replace=False)]
        bag[:, :32] += rng.normal(size=32).astype(np.float16)
        features.commit(SlideRecord(slide_id=patient, fingerprint=patient), SlideData(features=bag))
    timed(folder, "fit-mil cache --table clinical.csv --label mutant --head mean --epochs 1 --allow-twins --out run")
    work = f"explore, {PATIENTS} slides of {PATCHES:,} patches of {WIDTH} features"
    line = "explore cache --table clinical.csv --out page"
    yield work, timed(folder, line), "", "", "120 s, 2,000 MB"
    yield f"{work}, with a run of 32 models", timed(folder, f"{line} --run run"), "", "", "120 s, 2,000 MB"


def tiles(folder: Path) -> Iterator[Row]:
    """Ask for tiles over the tissue, one at a time, at every zoom. The viewer keeps none."""
    kind = SLIDES[LARGEST]
    featcache.extract(slide(LARGEST), cache=folder / "cache", encoder="colors", max_patches=200)
    cached = featcache.Cache(folder / "cache").open_set()
    rng = np.random.default_rng(0)
    training = featcache.Cache(folder / "training").create_set("random", cached.recipe)
    for number in range(16):
        bag = rng.normal(size=(8, cached.record(LARGEST).dimension))
        training.commit(SlideRecord(slide_id=f"p{number}", fingerprint=str(number)), SlideData(features=bag))
    table = pd.DataFrame({"patient_id": list(training.records()), "mutant": [0, 1] * 8})
    featcache.fit_mil(folder / "training", table=table, label="mutant", head="mean", repeats=1, out=folder / "run")

    finest = TilePyramid(kind.width, kind.height, None, None).finest_zoom
    with featcache.view(folder / "run", folder / "cache", slides=slide(LARGEST)) as viewer:
        address = urlsplit(viewer.url)
        with closing(HTTPConnection(address.netloc)) as connection:

            def milliseconds(path: str) -> float:
                started = time.perf_counter()
                connection.request("GET", f"{path}?{address.query}")
                response = connection.getresponse()
                if b"is missing" in response.read() or response.status != 200:
                    raise SystemExit(f"{path} failed")
                return 1000 * (time.perf_counter() - started)

            yield "view, a slide's first page", f"{milliseconds('/'):.0f} ms", "", "", ""
            by_zoom = []
            for zoom in range(finest + 1):
                places = np.unique(cached.coords(LARGEST) // (TILE_SIZE * 2 ** (finest - zoom)), axis=0)
                chosen = rng.permutation(places)[:TILES_A_ZOOM]
                by_zoom.append([milliseconds(f"/tiles/0/{zoom}/{column}/{row}.jpg") for column, row in chosen])
    times = np.concatenate(by_zoom)
    work = f"view, {len(times)} tiles of {TILE_SIZE} px from {kind.width:,} × {kind.height:,} px"
    yield f"{work}: the median", f"{np.median(times):.0f} ms", "", "", ""
    yield f"{work}: the 95th percentile", f"{np.percentile(times, 95):.0f} ms", "", "", "100 ms"
    yield f"{work}: the slowest zoom's median", f"{max(map(np.median, by_zoom)):.0f} ms", "", "", ""


if __name__ == "__main__":
    run_parts([explore, tiles])
