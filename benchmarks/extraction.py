"""Extraction, timed through the command, beside the loops that it replaces. All slides are synthetic.

python -m benchmarks.extraction [PART...]      reading, scaling, networks, memory, many
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.extraction_loops import PATCH_SIZE, PlainPatches, floor_rate, network_rate, plain_rate
from benchmarks.extraction_slides import SLIDES, slide, small_slides
from benchmarks.parts import Row, run_parts
from featcache.cache.store import Cache
from featcache.encoders.load import load_encoder
from featcache.encoders.resolve import resolve
from featcache_stats.common.cpus import usable_cpus

JPEG_SLIDES = (
    "40x-rgb-240-dense",
    "40x-ycbcr-256-sparse",
    "20x-rgb-256-dense",
    "20x-ycbcr-240-sparse",
    "40x-rgb-240-light",
)
COLORS = ("--encoder", "colors")


@dataclass(frozen=True)
class Run:
    """One whole command, start-up included."""

    cache: Path
    patches: int
    seconds: float
    cpu_seconds: float
    memory: int  # if watched: the peak of resident bytes in the command and its decoders, shared ones counted once

    @property
    def rate(self) -> float:
        return self.patches / self.seconds

    @property
    def loaded_rate(self) -> float:
        """The rate without imports and the loading of the model: from the making of the set to its last slide."""
        (made,), written = (
            [path.stat().st_mtime for path in self.cache.glob(pattern)] for pattern in ("*/zarr.json", "*/*/zarr.json")
        )
        return self.patches / (max(written) - made)

    def sample(self, path: Path, count: int) -> PlainPatches:
        """The same patches for a baseline: `count` in a row from the middle of a slide, round and round."""
        features = Cache(self.cache).open_set()
        coords = features.coords(path.stem)
        first = max(0, (len(coords) - count) // 2)
        return PlainPatches(path, np.resize(coords[first:], (count, 2)), features.record(path.stem).footprint or 0)


def extract(
    scratch: Path, *words: Any, cache: Path | None = None, cores: int | None = None, watch: bool = False
) -> Run:
    cache = cache or Path(tempfile.mkdtemp(dir=scratch))
    command = [sys.executable, "-m", "featcache_cli", "extract", *words, "--cache", cache, "--json"]
    started = time.perf_counter()
    before = os.times()
    memory = 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.DEVNULL)
        if cores:
            process.cpu_affinity(process.cpu_affinity()[:cores])
        while watch and process.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, sum(part.memory_full_info().pss for part in (process, *process.children())))
            time.sleep(0.05)
        process.communicate()
        seconds = time.perf_counter() - started
        after = os.times()
        output.seek(0)
        result = json.load(output)
    if result["failures"]:
        raise SystemExit(f"slides failed: {result['failures']}")
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(cache, result["patches"], seconds, cpu_seconds, memory)


def compared(work: str, ours: float, theirs: float, unit: str, target: str) -> Row:
    return work, f"{ours:,.0f} {unit}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", target


def copies(scratch: Path, path: Path, count: int) -> Path:
    """A cohort of links to one slide, the first under the slide's own name."""
    cohort = Path(tempfile.mkdtemp(dir=scratch))
    for copy in range(count):
        (cohort / f"{path.stem}{copy or ''}.svs").symlink_to(path.resolve())
    return cohort


def reading(scratch: Path) -> Iterator[Row]:
    """Each kind of slide is one whole command over a small cohort of it."""
    for (mpp, count), name in itertools.product(((0.5, 3), (1.0, 12)), (*JPEG_SLIDES, "40x-jpeg2000-256")):
        path = slide(name)
        run = extract(scratch, copies(scratch, path, count), *COLORS, "--mpp", mpp)
        sample = run.sample(path, 1500 if name in JPEG_SLIDES else 150)
        plain = plain_rate(sample)
        floor = floor_rate(path, sample.footprint)
        rate = run.patches / run.cpu_seconds
        work = f"No model, {name} to {mpp} µm/px, against decoding alone; the plain loop has {plain:,.0f}"
        yield compared(work, rate, floor, "/CPU-s", "")


def scaling(scratch: Path) -> Iterator[Row]:
    paths = [slide(name) for name in JPEG_SLIDES[:3:2]]
    counts = sorted({usable_cpus(), *(count for count in (1, 2, 4, 8) if count < usable_cpus())})
    rates = {cores: extract(scratch, *paths, *COLORS, "--mpp", 0.5, cores=cores).rate for cores in counts}
    for cores in counts[1:]:
        yield compared(f"No model, {cores} cores against 1", rates[cores], rates[1], "/s", f"near {cores}×")


def ready_rate(encoder_name: str, device: str, seconds: float = 5) -> float:
    """The model's best rate on batches that are ready, with every core or GPU lane at work."""
    encoder = load_encoder(resolve(encoder_name), patch_size=PATCH_SIZE, device=device)
    batch = np.random.default_rng(0).integers(0, 256, (encoder.batch_size, PATCH_SIZE, PATCH_SIZE, 3), np.uint8)

    def lane(_: int) -> float:
        encoder.embed(batch)
        started = time.perf_counter()
        done = 0
        while (elapsed := time.perf_counter() - started) < seconds:
            done += len(encoder.embed(batch))
        return done / elapsed

    lanes = encoder.lanes or usable_cpus()
    with ThreadPoolExecutor(lanes) as pool:
        return sum(pool.map(lane, range(lanes)))


def networks(scratch: Path) -> Iterator[Row]:
    path = slide("40x-for-networks")
    cpu = ("--device", "cpu")
    run = extract(scratch, path, *cpu, "--mpp", 0.5)
    tuned = network_rate(
        run.sample(path, 600), "resnet18", device="cpu", batch_size=8, workers=0, threads=usable_cpus()
    )
    yield compared(f"ResNet-18, 0.5 µm/px, {run.patches:,} patches", run.rate, tuned, "/s", "≥ 2× the tuned loop")
    yield compared("The same once the model is loaded", run.loaded_rate, tuned, "/s", "≥ 2× the tuned loop")
    name = "vit_small_patch14_dinov2.lvd142m"
    run = extract(scratch, path, *cpu, "--encoder", name, "--mpp", 1.3)
    yield compared("DINOv2-S once it is loaded", run.loaded_rate, ready_rate(name, "cpu"), "/s", "≥ 0.9× ready batches")


def memory(scratch: Path) -> Iterator[Row]:
    name = "40x-ycbcr-256-sparse"
    run = extract(scratch, slide(name), *COLORS, "--mpp", 0.25, "--keep-pixels", 1000, watch=True)
    size = f"{SLIDES[name].width:,} × {SLIDES[name].height:,} px, {run.patches:,} patches"
    yield f"Peak memory, {size}", f"{run.memory / 1e6:,.0f} MB", "", "", "< 2,000 MB"
    run = extract(scratch, copies(scratch, slide(name), 8), *COLORS, "--mpp", 0.5, watch=True)
    yield "Peak memory, 8 such slides at 0.5 µm/px", f"{run.memory / 1e6:,.0f} MB", "", "", "< 2,000 MB"


def many(scratch: Path) -> Iterator[Row]:
    run = extract(scratch, small_slides(500), *COLORS, watch=True)
    yield "500 small slides", f"{run.seconds:.1f} s, {run.memory / 1e6:,.0f} MB", "", "", "< 2,000 MB"
    run = extract(scratch, small_slides(1000), *COLORS, cache=run.cache)
    moved = scratch / "moved"
    moved.mkdir()
    for path in small_slides(1000).iterdir():
        (moved / path.name).symlink_to(path.resolve())
    rerun = extract(scratch, moved, *COLORS, cache=run.cache)
    yield f"Rerun over 1,000 moved slides, {rerun.patches} patches redone", f"{rerun.seconds:.2f} s", "", "", "< 2 s"


if __name__ == "__main__":
    run_parts([reading, scaling, networks, memory, many])
