"""Time fit-mil, predict and heatmap as whole commands, on 296 synthetic patients with 2,000 × 512 features each.

python -m benchmarks.training [PART...]      means, defaults, abmil (with predict and heatmap), wide, transmil, memory

`memory` writes a cache of 6 GB the first time, and a scratch file as large. `wide` writes one of 1.5 GB.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.one_bag_a_step import EPOCHS, train_split
from benchmarks.parts import Row, run_parts
from benchmarks.planted import planted_cache
from featcache.cache.store import Cache
from featcache.commands.fit_mil import FitOptions, plan_runs
from featcache_stats.common.errors import counted

PATIENTS = 296
SPLITS = 32
BASELINE_SPLITS = 2


def command(*words: object) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in GB."""
    start = time.perf_counter()
    program = [Path(sys.executable).with_name("featcache"), *map(str, words)]
    process = psutil.Popen(program, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"featcache {words[0]} failed")
    return time.perf_counter() - start, peak / 1e9


def fit(out: Path, head: str, *words: object, patients: int = PATIENTS, **shape: int) -> tuple[float, float, dict]:
    cache, table = planted_cache(patients, **shape)
    measured = command("fit-mil", cache, "--table", table, "--label", "label", "--head", head, "--out", out, *words)
    return *measured, json.loads((out / "metrics.json").read_text())


def cost(seconds: float, peak: float, metrics: dict | None = None) -> str:
    return f"{seconds:.1f} s, {peak:.1f} GB" + (f", pooled AUC {metrics['value']:.3f}" if metrics else "")


def means(scratch: Path) -> Iterator[Row]:
    for head in ("mean", "linear"):
        yield f"`{head}`, {SPLITS} splits", cost(*fit(scratch / head, head)), "", "", "under 30 s"


def defaults(scratch: Path) -> Iterator[Row]:
    for head, target in (("abmil", "30 s, 2.5 GB"), ("auto", "60 s, 2.5 GB")):
        yield f"`{head}`, {SPLITS} splits", cost(*fit(scratch / head, head)), "", "", target


def wide(scratch: Path) -> Iterator[Row]:
    """Bags of UNI2's size, for a ninth of the patients and an eighth of the splits."""
    for head in ("mean", "abmil", "auto"):
        measured = fit(scratch / head, head, "--repeats", 1, patients=32, patches=15_000, width=1536)
        yield f"`{head}`, 32 patients of 15,000 × 1,536, 4 splits", cost(*measured), "", "", ""


def abmil(scratch: Path) -> Iterator[Row]:
    """The run's own test scores are compared with the baseline's on the same splits, and then the run is applied."""
    run = scratch / "run"
    cache, table = planted_cache(PATIENTS)
    seconds, peak, metrics = fit(run, "abmil")
    (same,) = plan_runs(FitOptions(cache, table=[table], label=["label"], head="abmil", out=run))
    feature_set = Cache(cache).open_set()
    outcome = same.outcome
    splits = same.splits[:BASELINE_SPLITS]
    bags = [torch.from_numpy(feature_set.features(patient)).float() for patient in outcome.patients]
    start = time.perf_counter()
    scores, steps = zip(*(train_split(bags, torch.tensor(outcome.values), split) for split in splits), strict=True)
    taken = time.perf_counter() - start
    scaled = taken * SPLITS / len(splits)
    baseline = (
        f"{scaled:.0f} s for one whole bag a step ({sum(steps) / taken:.0f} bags/s, at most {EPOCHS} epochs; "
        f"{len(splits)} splits timed and scaled)"
    )
    yield f"`abmil`, {SPLITS} splits", cost(seconds, peak, metrics), baseline, f"{scaled / seconds:.1f}×", "30 s; 5×"
    theirs = np.mean([outcome.take(split.test).metric(own) for split, own in zip(splits, scores, strict=True)])
    ours = np.mean([split["test"] for split in metrics["splits"][: len(splits)]])
    yield f"Test AUC on those {len(splits)} splits", f"{ours:.3f}", f"{theirs:.3f}", "", "no lower"

    predicted = command("predict", run, cache, "--out", scratch / "scores.csv")
    yield f"`predict` with that run: {PATIENTS} patients, 8 models each", cost(*predicted), "", "", ""
    for count in (1, 10):
        drawn = command("heatmap", run, cache, *outcome.patients[:count], "--out", scratch / "heatmaps")
        yield f"`heatmap` with that run: {counted(count, 'slide')}", cost(*drawn), "", "", ""


def transmil(scratch: Path) -> Iterator[Row]:
    yield "`transmil`, 4 splits", cost(*fit(scratch, "transmil", "--repeats", 1)), "", "", ""


def memory(scratch: Path) -> Iterator[Row]:
    """Ten times the cohort, 6 GB of features, which is past the default --memory."""
    for head, words in (("mean", ()), ("abmil", ("--repeats", 1, "--epochs", 2))):
        work = f"`{' '.join(map(str, (head, *words)))}`, {10 * PATIENTS:,} patients"
        yield work, cost(*fit(scratch / head, head, *words, patients=10 * PATIENTS)), "", "", "under 2 GB"


if __name__ == "__main__":
    run_parts([means, defaults, abmil, wide, transmil, memory])
