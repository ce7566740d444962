"""Running a benchmark's named parts and printing their rows as one Markdown table."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from featcache_stats.common.cpus import usable_cpus

Row = tuple[str, str, str, str, str]  # work, featcache, baseline, ratio, target
Part = Callable[[Path], Iterable[Row]]  # is given an empty scratch folder


def run_parts(parts: Sequence[Part]) -> None:
    """Run the parts that the command line names, or all."""
    by_name, names = {part.__name__: part for part in parts}, sys.argv[1:]
    if unknown := set(names) - by_name.keys():
        raise SystemExit(f"unknown part {', '.join(unknown)}; choose among {', '.join(by_name)}")
    print(f"| Work, on {usable_cpus()} cores | featcache | Baseline | Ratio | Target |")
    print("| --- | --- | --- | --- | --- |")
    for name in names or by_name:
        with tempfile.TemporaryDirectory() as scratch:
            for row in by_name[name](Path(scratch)):
                print(f"| {' | '.join(row)} |", flush=True)
