"""A study file as steps, in an order in which each follows those that it needs. Making them checks the whole file."""

from pathlib import Path
from typing import Any

from featcache.study.comparisons import External, comparison_steps, fair_comparisons
from featcache.study.features import FeatureSteps
from featcache.study.file import Section, keys_of, read_study
from featcache.study.fits import fit_steps, read_cohort
from featcache.study.ranking import Rank
from featcache.study.stamps import Stamp
from featcache.study.steps import Step
from featcache_stats.options import TableOptions

KEYS = (
    "cache", "out", "slides", "features", "selectors", "cohort", "outcomes", "fits", "comparisons", "external",
    "labels",
)  # fmt: skip


def plan_study(path: Path, scheduler: Any) -> tuple[list[Step], Rank]:
    study = read_study(path)
    study.allow(KEYS)
    cache = study.location("cache", "cache")
    out = Path(study.location("out", "results"))
    cohort = study.section("cohort")
    cohort.allow(keys_of(TableOptions))
    if not (outcome_sections := {section.name: section for section in study.group("outcomes")}):
        study.refuse("it needs an outcome, such as [outcomes.survival] with time and event")
    outcomes = read_cohort(cohort, outcome_sections)

    features = FeatureSteps(study, cache=cache, out=out, scheduler=scheduler)
    features.add_all()
    fits = fit_steps(study.group("fits") or [Section(path, ("fits", "default"), {})], outcomes, features, cache, out)
    comparisons = comparison_steps(study, fits, outcomes, out)
    externals = [External(section, study, features, cache, out) for section in study.group("external")]
    repeated = [step for external in externals for step in external.repeat(comparisons)]
    predictions = [step for external in externals for step in external.predictions.values()]

    reports = [*comparisons, *repeated]
    fair = fair_comparisons(study, comparisons, outcomes, out)
    rank = Rank(path.stem, [*fits, *reports], Stamp(out / "index.html"), fits, reports, fair)
    steps = [*features.steps, *fits, *comparisons, *predictions, *repeated, rank]
    _refuse_links(study, [*steps, *fair], out)
    return steps, rank


def _refuse_links(study: Section, steps: list[Step], out: Path) -> None:
    """A study replaces what is out of date, and must not do so through a link. `out` itself may be one."""
    inside = [step.output.relative_to(out) for step in steps if step.output]
    for path in sorted({part for output in inside for part in (output, *output.parents[:-1])}):
        if (out / path).is_symlink():
            study.refuse(f"{out / path} is a link, through which featcache replaces nothing; move it, or set out")
