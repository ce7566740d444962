"""The speed of fine-tuning ResNet-18 on 224 px patches, which are synthetic.

python -m benchmarks.finetuning [PART...]      step, freeze
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from torch import nn

from benchmarks.parts import Row, run_parts
from featcache.commands.extract import extract
from featcache.commands.fit_mil import FitOptions, fit_mil, plan_runs
from featcache.encoders.devices import choose_devices
from featcache.mil.finetune.bags import mixed_precision
from featcache.mil.finetune.tuner import Tuner
from featcache.mil.heads.registry import HEADS
from featcache.mil.training.cross_validation import TrainingTask
from featcache.mil.training.loop import train
from featcache.synthetic.slides import write_slide
from featcache.synthetic.tissue import draw_tissue
from featcache_stats.common.options import parse

FOLDER = Path(__file__).parent / "data" / "finetuning"
PATIENTS = 16
PATCHES = 8
ROUNDS = 2


def cohort(scratch: Path) -> dict[str, Any]:
    table = pd.DataFrame(
        {"patient_id": [f"p{number:02}" for number in range(PATIENTS)], "dense": np.arange(PATIENTS) % 2}
    )
    for seed, (patient, dense) in enumerate(table.itertuples(index=False)):
        if not (path := FOLDER / "slides" / f"{patient}.svs").exists():
            write_slide(path, draw_tissue(896, 448, mpp=1, seed=seed, nuclei=1500 + 500 * dense, fill=1), mpp=1)
    extract(FOLDER / "slides", cache=scratch / "cache", keep_pixels=str(PATCHES))
    return {"cache": scratch / "cache", "table": table, "label": "dense", "repeats": 1}


def step(scratch: Path) -> Iterator[Row]:
    """Steps of the real loop, with decoding and augmentation, take turns with plain steps on a batch that is ready."""
    (plan,) = plan_runs(parse(FitOptions, cohort(scratch) | {"out": scratch / "run", "finetune": "end-to-end"}))
    settings = plan.manifest.settings
    device = choose_devices()[0]
    steps = 4 if device.type == "cpu" else 100
    config = replace(settings.configs[0], epochs=1, epoch_steps=steps, standardise=False)
    task = TrainingTask.of(HEADS["mean"], plan.outcome, [config], 0)
    split = plan.splits[0]
    (bags,) = Tuner(settings.finetuning, plan.feature_set, plan.patients, device).candidates(task, 1, split)
    plain = ready_step(device)
    ends = []

    def mark() -> None:
        if device.type != "cpu":
            torch.accelerator.synchronize()
        ends.append(time.perf_counter())

    for _ in range(ROUNDS):
        train(
            task.head, bags, task.objective, config,
            patients=split.train[None], validation=split.validation[None, :1], seeds=[0], on_step=mark,
        )  # fmt: skip
        for _ in range(steps):
            plain()
            mark()
    ours, theirs = 8 * PATCHES / np.median(np.diff(np.reshape(ends, (ROUNDS, 2, steps))), axis=(0, 2))
    work = f"An end-to-end step of 8 × {PATCHES} patches on {device}, against ready batches"
    yield work, f"{ours:.1f} patches/s", f"{theirs:.1f}", f"{ours / theirs:.2f}", "≥ 0.9"


def ready_step(device: torch.device) -> Callable[[], None]:
    encoder = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    head = nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 2)).to(device)
    encoder.to(device, memory_format=torch.channels_last)
    adam = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 3e-7, fused=True)
    images = torch.randn(8 * PATCHES, 224, 224, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.arange(8, device=device) % 2

    def once() -> None:
        with mixed_precision(device):
            features = encoder(images)
        nn.functional.cross_entropy(head(features.float().view(8, PATCHES, -1).mean(1)), labels).backward()
        adam.step()
        adam.zero_grad()

    return once


def freeze(scratch: Path) -> Iterator[Row]:
    """Whole fits of four splits, with the same epochs and no augmentation."""
    options = cohort(scratch) | {"finetune": "patch", "patch_epochs": 3, "device": "cpu"}
    seconds = []
    fit_mil(**options | {"finetune": None}, out=scratch / "imports")
    for frozen in (False, True):
        started = time.perf_counter()
        fit_mil(**options, freeze=frozen, out=scratch / str(frozen))
        seconds.append(time.perf_counter() - started)
    work = f"--finetune patch --freeze on a CPU, {PATIENTS * PATCHES} patches, against the whole network"
    yield work, f"{seconds[1]:.1f} s", f"{seconds[0]:.1f} s", f"{seconds[0] / seconds[1]:.2f}", "≥ 3"


if __name__ == "__main__":
    run_parts([step, freeze])
