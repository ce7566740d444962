"""A study file as steps, in an order in which each follows those that it needs. Making them checks the whole file."""

from pathlib import Path
from typing import Any

from featcache.study.comparisons import External, comparison_steps
from featcache.study.features import FeatureSteps
from featcache.study.file import Section, keys_of, read_study
from featcache.study.fits import fit_steps, read_cohort
from featcache.study.ranking import Rank
from featcache.study.stamps import Stamp
from featcache.study.steps import Step
from featcache_stats.api import TableOptions

KEYS = ("cache", "out", "slides", "features", "selectors", "cohort", "outcomes", "fits", "comparisons", "external")


def plan_study(path: Path, scheduler: Any) -> tuple[list[Step], Rank]:
    study = read_study(path)
    study.allow(KEYS)
    cache, out = study.location("cache", "cache"), Path(study.location("out", "results"))
    cohort = study.section("cohort")
    cohort.allow(keys_of(TableOptions))
    if not (outcome_sections := {each.name: each for each in study.group("outcomes")}):
        study.refuse("it needs an outcome, such as [outcomes.survival] with time and event")
    outcomes = read_cohort(cohort, outcome_sections)

    features = FeatureSteps(study, cache=cache, out=out, scheduler=scheduler)
    features.add_all()
    fits = fit_steps(study.group("fits") or [Section(path, ("fits", "default"), {})], outcomes, features, cache, out)
    comparisons = comparison_steps(study, fits, outcomes, out)
    externals = [External(each, study, features, cache, out) for each in study.group("external")]
    repeated = [step for each in externals for step in each.repeat(comparisons)]
    predictions = [step for each in externals for step in each.predictions.values()]

    reports = [*comparisons, *repeated]
    rank = Rank(path.stem, [*fits, *reports], Stamp(out / "index.html"), fits, reports)
    return [*features.steps, *fits, *comparisons, *predictions, *repeated, rank], rank
