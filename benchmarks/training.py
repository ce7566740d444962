"""Time fit-mil, predict and heatmap as whole commands, on 296 synthetic patients with 2,000 × 512 features each.

python -m benchmarks.training [means] [abmil] [transmil] [apply] [memory]

`memory` writes a cache of 6 GB, and so runs only when it is named.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.one_bag_a_step import EPOCHS, train_split
from benchmarks.planted import DATA, planted_cache
from featcache.cache.store import Cache
from featcache.mil.api import FitOptions
from featcache.mil.plan import plan_fit

PATIENTS, SPLITS, BASELINE_SPLITS = 296, 32, 2
RUNS = DATA / "runs"


def command(*words: object) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in GB."""
    start = time.perf_counter()
    program = [Path(sys.executable).with_name("featcache"), *map(str, words)]
    process, peak = psutil.Popen(program, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"featcache {words[0]} failed")
    return time.perf_counter() - start, peak / 1e9


def fit(head: str, *words: object, patients: int = PATIENTS) -> tuple[float, float, dict]:
    (cache, table), out = planted_cache(patients), RUNS / f"{head}-{patients}"
    shutil.rmtree(out, ignore_errors=True)  # or an interrupted run would resume, and seem fast
    measured = command("fit-mil", cache, "--table", table, "--label", "label", "--head", head, "--out", out, *words)
    return *measured, json.loads((out / "metrics.json").read_text())


def row(what: str, seconds: float, memory: float | None = None, result: str = "", target: str = "") -> None:
    print(f"| {what} | {seconds:.1f} | {f'{memory:.1f}' if memory else ''} | {result} | {target} |", flush=True)


def means() -> None:
    for head in ("mean", "linear"):
        seconds, memory, metrics = fit(head)
        row(f"`{head}`, {SPLITS} splits", seconds, memory, f"pooled AUC {metrics['value']:.3f}", "under 30 s")


def abmil() -> None:
    seconds, memory, metrics = fit("abmil")
    row(f"`abmil`, {SPLITS} splits", seconds, memory, f"pooled AUC {metrics['value']:.3f}", "under 300 s")
    cache, table = planted_cache(PATIENTS)
    (same,) = plan_fit(FitOptions(cache, table=[table], label=["label"], out=RUNS)).fits
    feature_set, outcome = Cache(cache).open_set(), same.outcome
    bags = [torch.from_numpy(feature_set.features(each)).float() for each in outcome.patients]
    start, splits = time.perf_counter(), same.splits[:BASELINE_SPLITS]
    trained = [train_split(bags, torch.tensor(outcome.values), split) for split in splits]
    taken = time.perf_counter() - start
    theirs = np.mean([outcome.take(split.test).metric(each[0]) for split, each in zip(splits, trained, strict=True)])
    ours, scaled = np.mean([each["test"] for each in metrics["splits"][:BASELINE_SPLITS]]), taken * SPLITS / len(splits)
    row(
        f"Baseline: one whole bag a step, at most {EPOCHS} epochs; {len(splits)} splits timed, scaled to {SPLITS}",
        scaled,
        result=f"{sum(each[1] for each in trained) / taken:.0f} bags/s; `abmil` is {scaled / seconds:.1f}× as fast; "
        f"test AUC on those splits {theirs:.3f}, and {ours:.3f} with `abmil`",
        target="5×, at no lower AUC",
    )


def transmil() -> None:
    seconds, memory, metrics = fit("transmil", "--repeats", 1)
    row("`transmil`, 4 splits", seconds, memory, f"pooled AUC {metrics['value']:.3f}")


def apply() -> None:
    cache, run = planted_cache(PATIENTS)[0], RUNS / f"abmil-{PATIENTS}"
    if not (run / "metrics.json").exists():
        fit("abmil")
    row(f"`predict`, {PATIENTS} patients, 8 models each", *command("predict", run, cache, "--out", RUNS / "scores.csv"))
    for count in (1, 10):
        slides = [f"p{each:04}" for each in range(count)]
        row(f"`heatmap`, {count} of the slides", *command("heatmap", run, cache, *slides, "--out", RUNS / "heatmaps"))


def memory() -> None:
    """Ten times the cohort: 6 GB of features."""
    for head, words in (("mean", ()), ("abmil", ("--repeats", 1, "--epochs", 5, "--memory", 1))):
        seconds, peak, metrics = fit(head, *words, patients=10 * PATIENTS)
        what = f"{10 * PATIENTS:,} patients: `{' '.join(map(str, (head, *words)))}`"
        row(what, seconds, peak, f"pooled AUC {metrics['value']:.3f}", "under 2 GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (means, abmil, transmil, apply, memory)}
    print("| Command | Seconds | Peak GB | Result | Target |\n| --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or list(parts)[:-1]:
        parts[name]()
