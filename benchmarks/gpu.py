"""Extraction with a GPU, timed through the command. The slides are synthetic, and the weights are random.

python -m benchmarks.gpu [PART...]      resnet, transformer, engines, memory
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from benchmarks.extraction import Run, compared, copies, extract, ready_rate
from benchmarks.extraction_loops import network_rate
from benchmarks.extraction_slides import FOLDER, slide, small_slides
from benchmarks.parts import Row, run_parts
from featcache.cache.store import Cache
from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD
from featcache.extraction.pipeline import MAX_DECODERS
from featcache.patches.cutting import Cut
from featcache.patches.hardware_jpeg import HardwareJpeg
from featcache.patches.sampling import Sampling
from featcache.patches.tile_batches import TileBatcher
from featcache.slides.nvjpeg import NvjpegReader
from featcache_stats.common.cpus import usable_cpus

DENSE = "40x-rgb-240-dense"
WORKERS = min(usable_cpus(), MAX_DECODERS)


def untrained(architecture: str) -> Path:
    """A model folder with random weights, which need no download."""
    folder = FOLDER / architecture
    if not folder.exists():
        folder.mkdir(parents=True)
        torch.manual_seed(0)
        save_file(timm.create_model(architecture, num_classes=0).state_dict(), folder / "model.safetensors")
        (folder / "featcache.json").write_text(json.dumps({"mean": IMAGENET_MEAN, "std": IMAGENET_STD}))
        (folder / "config.json").write_text(json.dumps({"architecture": architecture, "num_classes": 0}))
    return folder


def timed(scratch: Path, architecture: str, count: int, cores: int, reader: str = "auto") -> Run:
    words = "--encoder", untrained(architecture), "--mpp", 0.5, "--reader", reader
    return extract(scratch, copies(scratch, slide(DENSE), count), *words, cores=cores)


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(usable)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, usable)


def plain(run: Run, architecture: str, cores: int) -> float:
    patches = run.sample(slide(DENSE), 4 * 128 * cores)
    with on_cores(cores):
        return network_rate(patches, architecture, device="cuda", batch_size=128, workers=cores, threads=1)


def described(run: Run, model: str, cores: int) -> str:
    (reader,) = {record.reader for record in Cache(run.cache).open_set().records().values()}
    return f"{model}, {cores} cores, {run.patches:,} patches by {reader} ({run.rate:,.0f}/s with start-up), once loaded"


def resnet(scratch: Path) -> Iterator[Row]:
    """`--reader tiff` decodes on the CPUs alone."""
    for cores, target in ((4, "≥ 2×"), (WORKERS, "no slower")):
        run = timed(scratch, "resnet18", 12, cores)
        on_cpus = timed(scratch, "resnet18", min(12, cores), cores, "tiff")
        work = f"{described(run, 'ResNet-18', cores)}, against --reader tiff"
        yield compared(work, run.loaded_rate, on_cpus.loaded_rate, "/s", target)
        yield compared("The same against the plain loop", run.loaded_rate, plain(run, "resnet18", cores), "/s", "")


def transformer(scratch: Path) -> Iterator[Row]:
    architecture = "vit_large_patch16_224"
    runs = {cores: timed(scratch, architecture, 20, cores) for cores in (4, WORKERS)}
    ready = ready_rate(str(untrained(architecture)), "cuda")
    for cores, run in runs.items():
        work = f"{described(run, 'ViT-L/16', cores)}, against ready batches"
        yield compared(work, run.loaded_rate, ready, "/s", "≥ 0.9")
        yield compared(
            "The same against the plain loop", run.loaded_rate, plain(run, architecture, cores), "/s", "≥ 2×"
        )


def engines(scratch: Path) -> Iterator[Row]:
    """Decoding alone, from one thread, on tiles that are in memory."""
    coords = (np.mgrid[40:56, 40:56].reshape(2, -1).T * 444).astype(np.int32)
    cut = Cut(444, Sampling(mpp=0.5, patch_size=224), icc=False, batch_size=len(coords), finished=False)
    with closing(NvjpegReader(slide(DENSE))) as reader:
        (batch,) = TileBatcher(reader, cut).batches(np.arange(len(coords)), coords, partial(np.empty, dtype=np.uint8))
    decoder = HardwareJpeg(torch.device("cuda:0"))
    decoder.decode(batch.files)
    started = time.perf_counter()
    tiles = sum(len(decoder.decode(batch.files)) for _ in range(50))
    torch.cuda.synchronize()
    yield "The JPEG engines alone", f"{tiles / (time.perf_counter() - started):,.0f} tiles/s", "", "", ""


def memory(scratch: Path) -> Iterator[Row]:
    words = "--encoder", untrained("resnet18"), "--mpp", 0.5
    least = extract(scratch, small_slides(1), *words, watch=True)
    run = extract(scratch, copies(scratch, slide("40x-ycbcr-256-sparse"), 8), *words, watch=True)
    work = "Peak memory for 8 of the largest slide, beyond that for one small slide"
    yield work, f"{(run.memory - least.memory) / 1e6:,.0f} MB", f"{least.memory / 1e6:,.0f}", "", "< 2,000 MB"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device")
    run_parts([resnet, transformer, engines, memory])
