"""The demo: a synthetic cohort, and the three commands on it as a user would type them."""

import logging
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from featcache.commands.demo import DemoOptions, DemoResult
from featcache.commands.extract import extract
from featcache.mil.api import fit_mil
from featcache.synthetic.cohort import planted_cohort, write_slides
from featcache_stats.api import compare_clinical
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.options import flag_name

R = TypeVar("R")

SLIDE_PIXELS = (2240, 1792)
NOTICE = "SYNTHETIC.txt"

log = logging.getLogger(__name__)


def _shown(function: Callable[..., R], *arguments: Any, **options: Any) -> R:
    words = ["featcache", function.__name__.replace("_", "-"), *arguments]
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            words += [flag_name(name)] if each is True else [flag_name(name), each]
    log.info("\n$ %s", shlex.join(map(str, words)))
    return function(*arguments, **options)


def run_demo(options: DemoOptions) -> DemoResult:
    out = Path(options.out)
    if out.exists() and not (out / NOTICE).is_file() and (others := [each.name for each in out.glob("[!.]*")]):
        raise DataError(
            f"{out} holds other files ({examples(others, 3)}); give the demo a folder of its own with --out"
        )
    out.mkdir(parents=True, exist_ok=True)
    (out / NOTICE).write_text("featcache demo drew these slides and patients. All of them are synthetic.\n")
    planted = "the outcomes are shuffled" if options.shuffle else "dense nuclei mean short survival"
    log.info("Drawing a synthetic cohort of %d patients, in which %s", options.patients, planted)
    clinical, hidden = planted_cohort(options.patients, seed=options.seed, shuffled=options.shuffle)
    slides, table, cache, run = out / "slides", out / "clinical.csv", out / "cache", out / "run"
    write_table(table, clinical)
    write_slides(slides, hidden, size=SLIDE_PIXELS, seed=options.seed)

    if failures := _shown(extract, slides, cache=cache).failures:
        raise DataError(f"the demo's slides could not be extracted: {examples(failures.values(), 1)}")
    _shown(fit_mil, cache, table=table, time="months", event="status", out=run, overwrite=True)
    score, covariates = f"synthetic_risk={run}", ["age", "grade", "age+grade"]
    comparison = _shown(compare_clinical, table=table, scores=score, covariates=covariates, out=out / "report")
    return DemoResult(out, comparison)
