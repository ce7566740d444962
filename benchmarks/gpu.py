"""Extraction with a GPU, timed through the command. The slides are synthetic, and the weights are random.

python -m benchmarks.gpu [PART...]      resnet, transformer, readers, memory
"""

import json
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
from featcache.extraction.pipeline import MAX_DECODERS
from featcache_stats.common.cpus import usable_cpus

DENSE, LIGHT = "40x-rgb-240-dense", "40x-rgb-240-light"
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


def timed(scratch: Path, architecture: str, name: str, count: int) -> Run:
    return extract(scratch, copies(scratch, slide(name), count), "--encoder", untrained(architecture), "--mpp", 0.5)


def plain(run: Run, architecture: str, name: str) -> float:
    patches = run.sample(slide(name), 8 * 128 * WORKERS)
    return network_rate(patches, architecture, device="cuda", batch_size=128, workers=WORKERS, threads=1)


def resnet(scratch: Path) -> Iterator[Row]:
    for name in (DENSE, LIGHT):
        run = timed(scratch, "resnet18", name, 20)
        with ProcessPoolExecutor(WORKERS, get_context("fork")) as pool:
            floor = sum(pool.map(floor_rate, [slide(name)] * WORKERS, [run.sample(slide(name), 1).footprint] * WORKERS))
        loop = plain(run, "resnet18", name)
        yield compared(f"ResNet-18, {name}, {run.patches:,} patches", run.rate, loop, "/s", "")
        yield compared(
            "The same once the model is loaded", run.loaded_rate, loop, "/s", "≥ 8,000/s on an H100 with 16 cores"
        )
        yield compared("The same against decoding alone", run.loaded_rate, floor, "/s", "")


def transformer(scratch: Path) -> Iterator[Row]:
    architecture = "vit_large_patch16_224"
    run = timed(scratch, architecture, DENSE, 12)
    loop, ready = plain(run, architecture, DENSE), ready_rate(str(untrained(architecture)), "cuda")
    yield compared(f"ViT-L/16, {DENSE}, {run.patches:,} patches", run.rate, loop, "/s", "")
    yield compared("The same once the model is loaded", run.loaded_rate, loop, "/s", "≥ 2× the plain loop")
    yield compared("The same against ready batches", run.loaded_rate, ready, "/s", "≥ 0.9")


def readers(scratch: Path) -> Iterator[Row]:
    """Two cores, and YCbCr tiles, whose colours nvJPEG gets right, are the best case for decoding on the GPU."""
    words = slide("20x-ycbcr-240-sparse"), "--encoder", untrained("resnet18"), "--mpp", 0.5, "--reader"
    on_gpu, on_cpu = (extract(scratch, *words, reader, cores=2) for reader in ("cucim", "auto"))
    yield compared("ResNet-18 on 2 cores, --reader cucim against auto", on_gpu.rate, on_cpu.rate, "/s", "")


def memory(scratch: Path) -> Iterator[Row]:
    words = "--encoder", untrained("resnet18"), "--mpp", 0.5
    least = extract(scratch, small_slides(1), *words, watch=True)
    run = extract(scratch, copies(scratch, slide("40x-ycbcr-256-sparse"), 8), *words, watch=True)
    work = "Peak memory for 8 of the largest slide, beyond that for one small slide"
    yield work, f"{(run.memory - least.memory) / 1e6:,.0f} MB", f"{least.memory / 1e6:,.0f}", "", "< 2,000 MB"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device")
    run_parts([resnet, transformer, readers, memory])
