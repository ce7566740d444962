"""The demo command."""

from dataclasses import dataclass
from pathlib import Path

from featcache_stats.api import ComparisonResult
from featcache_stats.common.options import Location, Options, command, option


@dataclass(frozen=True, kw_only=True)
class DemoOptions(Options):
    out: Location = option(
        "The folder for the slides, cache, run and report.", "featcache-demo", metavar="DIR", path=True
    )
    patients: int = option("The size of the cohort.", 120, metavar="N", ge=40, le=999)
    shuffle: bool = option("Deal the outcomes out at random, so that there is nothing to find.", False)
    seed: int = option("Decides the cohort.", 0, ge=0)


@dataclass(frozen=True)
class DemoResult:
    folder: Path
    comparison: ComparisonResult


@command(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    """Run the three commands on a small synthetic cohort.

    It draws slides in which dense nuclei mean short survival, and runs extract, fit-mil and compare-clinical on them.
    The first run downloads ResNet-18's weights (47 MB).
    """
    from featcache.synthetic.demo import run_demo

    return run_demo(options)
