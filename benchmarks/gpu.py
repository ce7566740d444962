"""Extraction with a GPU, timed through the command. The slides are synthetic, and the weights are random.

python -m benchmarks.gpu [PART...]      resnet, transformer, memory
"""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

from benchmarks.extraction import Run, compared, copies, extract, ready_rate
from benchmarks.extraction_loops import floor_rate, network_rate
from benchmarks.extraction_slides import FOLDER, slide, small_slides
from benchmarks.parts import Row, run_parts
from featcache.cache.store import Cache
from featcache.extraction.gpu_decoding import MOST_CORES
from featcache.extraction.pipeline import MAX_DECODERS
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
        (folder / "config.json").write_text(json.dumps({"architecture": architecture, "num_classes": 0}))
    return folder


def timed(scratch: Path, architecture: str, name: str, count: int, cores: int, reader: str = "auto") -> Run:
    words = "--encoder", untrained(architecture), "--mpp", 0.5, "--reader", reader
    return extract(scratch, copies(scratch, slide(name), count), *words, cores=cores)


def plain(run: Run, architecture: str, name: str, cores: int) -> float:
    patches = run.sample(slide(name), 6 * 128 * cores)
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(usable)[:cores])
    try:
        return network_rate(patches, architecture, device="cuda", batch_size=128, workers=cores, threads=1)
    finally:
        os.sched_setaffinity(0, usable)


def described(run: Run, model: str, cores: int) -> str:
    (reader,) = {record.reader for record in Cache(run.cache).open_set().records().values()}
    return f"{model}, {cores} cores, {run.patches:,} patches by {reader} ({run.rate:,.0f}/s with start-up), once loaded"


def resnet(scratch: Path) -> Iterator[Row]:
    """The baseline, `--reader tiff`, decodes on the CPUs alone."""
    for cores, target in ((4, "≥ 2×"), (8, ""), (WORKERS, "no slower")):
        run = timed(scratch, "resnet18", DENSE, 10, cores)
        work = described(run, "ResNet-18", cores)
        if cores <= MOST_CORES:
            on_cpus = timed(scratch, "resnet18", DENSE, cores, cores, "tiff")
            yield compared(f"{work}, against --reader tiff", run.loaded_rate, on_cpus.loaded_rate, "/s", target)
        else:
            with ProcessPoolExecutor(cores, get_context("fork")) as pool:
                floor = sum(
                    pool.map(floor_rate, [slide(DENSE)] * cores, [run.sample(slide(DENSE), 1).footprint] * cores)
                )
            yield compared(f"{work}, against decoding alone", run.loaded_rate, floor, "/s", "")
        yield compared(
            "The same against the plain loop", run.loaded_rate, plain(run, "resnet18", DENSE, cores), "/s", ""
        )


def transformer(scratch: Path) -> Iterator[Row]:
    architecture = "vit_large_patch16_224"
    runs = {cores: timed(scratch, architecture, DENSE, 10, cores) for cores in (4, WORKERS)}
    ready = ready_rate(str(untrained(architecture)), "cuda")
    for cores, run in runs.items():
        work = f"{described(run, 'ViT-L/16', cores)}, against ready batches"
        yield compared(work, run.loaded_rate, ready, "/s", "≥ 0.9")
        yield compared(
            "The same against the plain loop", run.loaded_rate, plain(run, architecture, DENSE, cores), "/s", "≥ 2×"
        )


def memory(scratch: Path) -> Iterator[Row]:
    words = "--encoder", untrained("resnet18"), "--mpp", 0.5
    least = extract(scratch, small_slides(1), *words, watch=True)
    run = extract(scratch, copies(scratch, slide("40x-ycbcr-256-sparse"), 8), *words, watch=True)
    work = "Peak memory for 8 of the largest slide, beyond that for one small slide"
    yield work, f"{(run.memory - least.memory) / 1e6:,.0f} MB", f"{least.memory / 1e6:,.0f}", "", "< 2,000 MB"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device")
    run_parts([resnet, transformer, memory])
