"""The time of `extract --max-patches` for a tenth of a slide's patches, beside all of them. The slide is synthetic.

python -m benchmarks.samples [ENCODER]      dinov2-s by default
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import featcache
from featcache.synthetic.slides import write_slide
from featcache.synthetic.tissue import draw_tissue
from featcache_stats.common.cpus import usable_cpus

SIDE = 224 * 30  # pixels at 0.5 µm/px: 900 patches, a tenth of what a real slide has


def cpu_seconds() -> float:
    """Of this process and its decoders."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def main(encoder: str = "dinov2-s") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        slide = write_slide(folder / "a.svs", np.tile(draw_tissue(SIDE // 4, SIDE // 4, fill=1), (4, 4, 1)))

        def timed(cache: str, max_patches: int | None) -> tuple[int, float, float]:
            started = time.perf_counter()
            used = cpu_seconds()
            result = featcache.extract([slide], cache=folder / cache, encoder=encoder, mpp=0.5, max_patches=max_patches)
            return result.patches, time.perf_counter() - started, cpu_seconds() - used

        loading = timed("warm", 8)
        whole = timed("whole", None)
        rows = {"All": whole, "A tenth": timed("grown", whole[0] // 10), "The rest, later": timed("grown", None)}
        grown, at_once = (featcache.Cache(folder / name).open_set().features("a") for name in ("grown", "whole"))
    print(f"| {encoder}, once loaded, on {usable_cpus()} cores | Patches | Seconds | Share | Share of CPU time |")
    print("| --- | --- | --- | --- | --- |")
    for name, (patches, seconds, cpu) in rows.items():
        print(f"| {name} | {patches:,} | {seconds:.1f} | {seconds / whole[1]:.3f} | {cpu / whole[2]:.3f} |")
    print(
        f"\nThe target for a tenth is 0.15. Loading the model and starting the decoders took {loading[1]:.1f} s more."
    )
    print(f"The grown slide's features differ from the whole one's by at most {np.abs(grown - at_once).max():.2g}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
