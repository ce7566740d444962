"""Every command on many small synthetic slides, to show how time and memory grow.

python -m benchmarks.scale [SLIDES...]      100 and 1,000 by default
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

DRAWN = 50  # distinct pictures; the other slides are copies that differ in their last bytes
SURVIVAL = "--table clinical.csv --time months --event status"
STUDY = """slides = "slides"
[features.colors]
[cohort]
table = "clinical.csv"
[outcomes.mutation]
label = "mutation"
[fits.mean]
head = "mean"
allow_twins = true
"""


def write_cohort(folder: Path, count: int) -> None:
    from featcache.synthetic.cohort import planted_cohort, write_slides

    table, hidden = planted_cohort(count)
    table.to_csv(folder / "clinical.csv", index=False)
    ordered = sorted(hidden, key=hidden.__getitem__)
    step = max(1, count // DRAWN)
    drawn = ordered[::step]
    write_slides(folder / "drawn", {slide_id: hidden[slide_id] for slide_id in drawn}, size=(960, 960))
    (folder / "slides").mkdir()
    for rank, slide_id in enumerate(ordered):
        content = (folder / "drawn" / f"{drawn[rank // step]}.svs").read_bytes()
        (folder / "slides" / f"{slide_id}.svs").write_bytes(content + slide_id.encode())
    (folder / "study.toml").write_text(STUDY)


def timed(folder: Path, line: str) -> str:
    """Give the seconds and CPU-seconds of one whole command, and the peak memory of its largest process."""
    command = [Path(sys.executable).with_name("featcache"), *line.split()]
    log = folder / "command.log"
    started = time.perf_counter()
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"featcache {line} failed:\n{log.read_text()}")
    figures = f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU-s, {usage.ru_maxrss / 1000:,.0f} MB"
    print(f"featcache {line}: {figures}", file=sys.stderr)
    return figures


def measure(count: int) -> Iterator[tuple[str, str]]:
    commands = {
        "`extract`, `colors`": "extract slides --cache cache --encoder colors",
        "`extract` again": "extract slides --cache cache --encoder colors",
        "`info`": "info cache",
        "`info --page`": "info cache --page page.html",
        "`verify`": "verify cache",
        "`fit-mil`, `mean`": f"fit-mil cache {SURVIVAL} --head mean --allow-twins --out run",
        "`predict`": "predict run cache --out scores.csv",
        "`heatmap`, one slide": "heatmap run cache synthetic-001 --out maps",
        "`package`": "package run --out model",
        "`explore`": "explore cache --run run --out page",
        "`compare-clinical`, age": "compare-clinical --table clinical.csv --scores run --covariates age --out r",
        "`run`, with the slides cached": "run study.toml",
        "`run` again": "run study.toml",
        "`export`": "export cache --out h5",
        "`import`": "import h5 --cache cache --name imported",
        "`remove`, a set": "remove cache --features imported",
    }
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts from its parent's
            apart.submit(write_cohort, Path(scratch), count).result()
        for name, line in commands.items():
            yield name, timed(Path(scratch), line)


def main(counts: list[int]) -> None:
    columns = [dict(measure(count)) for count in counts]
    print(f"| Command | {' | '.join(f'{count:,} slides' for count in counts)} |\n|{' --- |' * (len(counts) + 1)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100, 1000])
