"""The demo command."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from featcache.commands.extract import extract
from featcache.commands.fit_mil import fit_mil
from featcache_stats.api import ComparisonResult, compare_clinical
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.options import Location, Options, command, flag_name, option
from featcache_stats.common.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from featcache.synthetic import demo_folder
else:
    demo_folder = deferred("featcache.synthetic.demo_folder")

R = TypeVar("R")

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DemoOptions(Options):
    out: Location = option(
        "The folder for the slides, cache, run and report.", "featcache-demo", metavar="DIR", path=True
    )
    patients: int = option("The size of the cohort.", 120, metavar="N", ge=40, le=999)
    shuffle: bool = option("Permute the outcomes, so that there is nothing to find.", False)
    seed: int = option("Decides the cohort.", 0, ge=0)


@dataclass(frozen=True)
class DemoResult(Result):
    """The demo's `folder`, and the `comparison` that it ends with."""

    folder: Path
    comparison: ComparisonResult

    def __str__(self) -> str:
        return f"These slides and patients are synthetic.\n\n{self.comparison}"

    def to_frame(self) -> "pd.DataFrame":
        """Return the comparison's table."""
        return self.comparison.to_frame()


def _shown(function: Callable[..., R], *arguments: Any, **options: Any) -> R:
    """Log a call as the command that a user would type, and make it."""
    words = ["featcache", function.__name__.replace("_", "-"), *arguments]
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            words += [flag_name(name)] if value is True else [flag_name(name), value]
    log.info("\n$ %s", shlex.join(map(str, words)))
    return function(*arguments, **options)


@command(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    """Run the three commands on a small synthetic cohort.

    It draws slides in which dense nuclei mean short survival, and runs extract, fit-mil and compare-clinical on them.
    The first run downloads ResNet-18's weights (47 MB).

    Returns
    -------
    DemoResult
        The `folder`, and the `comparison` of the slides' score with age and grade.

    Examples
    --------
    >>> import featcache
    >>> result = featcache.demo(out="featcache-demo")  # doctest: +SKIP
    >>> result.comparison.verdict  # doctest: +SKIP
    'adds'
    """
    out = Path(options.out)
    slides, table = demo_folder.write_cohort(out, options.patients, seed=options.seed, shuffled=options.shuffle)
    cache = out / "cache"
    run = out / "run"
    if failures := _shown(extract, slides, cache=cache).failures:
        raise DataError(f"the demo's slides could not be extracted: {examples(failures.values(), 1)}")
    _shown(fit_mil, cache, table=table, time="months", event="status", out=run, overwrite=True)
    comparison = _shown(
        compare_clinical,
        table=table,
        scores=f"synthetic_risk={run}",
        covariates=["age", "grade", "age+grade"],
        out=out / "report",
    )
    return DemoResult(out, comparison)
