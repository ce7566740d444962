"""How often the verdict claims added value, in cohorts whose truth is known.

    python -m benchmarks.error_rates --minutes 10    # simulate for that many more CPU-minutes, then print the tables
    python -m benchmarks.error_rates --minutes 10 --head mean --only real    # with a head of fit-mil, on some rows
    python -m benchmarks.error_rates                 # print the tables of the saved cohorts

Cross-validated scores come from fit-mil's splits and, unless --head names one of its heads, a ridge regression. Cohorts
are appended to results/error_rates.csv and each has its own seed, so a run can be stopped and resumed. Delete that file
after a change to training or to the tests. The rows with real features need ../shared/data/tcga.
"""

import argparse
import itertools
import logging
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import simulated_cohorts as cohorts
from featcache.mil.data.bags import MemoryBags
from featcache.mil.heads.registry import head_named
from featcache.mil.training.cross_validation import TrainingTask, fit_splits
from featcache.mil.training.presets import head_configs
from featcache_stats.comparison import forecasts, validation
from featcache_stats.comparison.checks import SITES, SPLINES, sensitivity_checks
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.orientation import Score
from featcache_stats.comparison.reference import Reference
from featcache_stats.comparison.verdict import Gain, verdicts
from featcache_stats.models.added_value import Rule
from featcache_stats.outcomes.time_axis import TimeAxis
from featcache_stats.resampling import ALPHA, Interval, Z
from featcache_stats.splits import by_site, rotated_blocks
from featcache_stats.splitting_by_site import tested_together

RESULTS = Path(__file__).with_name("results") / "error_rates.csv"
KEYS = ["scenario", "outcome", "head", "number"]
REPEATS = 8
DRAWS = 200
FURTHER_COHORTS = 40  # of each kind of outcome
NO_HORIZONS = Evaluator(TimeAxis(), 1, 0)


def scores_by_split(simulated, splits, head, seed):
    """Each split's scores of its test patients."""
    if head == "ridge":
        return [cohorts.ridge_scores(simulated, split) for split in splits]
    spec = head_named(head)
    task = TrainingTask.of(spec, simulated.outcome, head_configs(spec, {}, {}), seed)
    bags = MemoryBags.of(simulated.bags or cohorts.bags_around(simulated, np.random.default_rng([seed, 1])))
    models = fit_splits(task, bags, dict(enumerate(splits, 1)))
    return [model.test_scores for model in sorted(models, key=lambda model: model.number)]


def row_of(simulated, head="ridge", seed=0, reference=None):
    """The row that compare-clinical would make of this cohort, without the cost of reading it from a table."""
    outcome = simulated.outcome
    patients = outcome.patients

    def by_patient(values):
        return None if values is None else pd.Series(np.asarray(values, str), patients)

    groups = None
    if simulated.score is None:
        if simulated.split_by_site:
            splits = by_site(outcome, by_patient(simulated.sites), repeats=REPEATS, seed=seed)
            groups = by_patient(tested_together(len(outcome), [split.test for split in splits]))
        else:
            splits = rotated_blocks(outcome, repeats=REPEATS, seed=seed)
        numbers = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
        tested = patients[np.concatenate([split.test for split in splits])]
        index = pd.MultiIndex.from_arrays([numbers, tested], names=["split", "patient_id"])
        by_split = pd.DataFrame(np.concatenate(scores_by_split(simulated, splits, head, seed)), index, dtype=float)
        pooled = by_split.groupby("patient_id").mean()
        score = Score("score", pooled, Rule(external=False, directed=True), by_split=by_split)
    else:
        score = Score("score", pd.DataFrame(simulated.score, patients), Rule(external=True, directed=True))
    strata = by_patient(simulated.strata)
    cohort = Cohort(
        outcome.stratified(groups).stratified(strata),
        (replace(score, log_odds=outcome.kind == "binary" and score.lies_within_0_and_1),),
        ((), tuple(simulated.covariates)),
        pd.DataFrame(simulated.covariates, patients, dtype=float),
        strata=strata,
        test_groups=groups,
        sites=by_patient(simulated.sites),
        amounts=pd.DataFrame(simulated.amounts, patients) if simulated.amounts else None,
        reference=reference,
    )
    return NestedModels(cohort, cohort.sets[-1])


def passes_checks_apart(row, rng):
    return row.evidence.significant and row.checks[SITES].significant and row.checks[SPLINES].significant


def site_z(row, rng):
    return row.checks[SITES].z


def site_z_without_splits(row, rng):
    cohort = replace(row.cohort, scores=(replace(row.cohort.score, by_split=None),), amounts=None)
    return sensitivity_checks(cohort, row.outcome, row.terms, row.variables)[SITES].z


def risk_error(row, rng):
    evaluator = Evaluator(TimeAxis(None, {"": 0.5}), 1, 0)
    forecast = forecasts.forecast_within(row, evaluator)
    return forecast.predictions[1].risks.mean() - forecast.horizons[0].share


def low_risk_error(row, rng):
    forecast = forecasts.forecast_within(NestedModels(row.cohort, ()), NO_HORIZONS)
    lowest = row.score < np.quantile(row.score, 1 / 3)
    return (forecast.predictions[1].risks[:, 0] - row.outcome.values)[lowest].mean()


def hazards_rejected(row, rng):
    return row.family.proportional_hazards(row.with_score, [[0, 1]]).p_value[0] < ALPHA


def runs_backwards(row, rng):
    return -row.evidence.z > Z * 2**0.5


def gain_of(forecast):
    ranked = forecast.outcome.ranked_within(forecast.predictions[0])
    without, with_score = (ranked.metric(prediction.scores) for prediction in forecast.predictions)
    return Gain(without, with_score, Interval(with_score - without), "locked")


def cross_validated_gain(row, rng):
    return gain_of(forecasts.forecast_within(row, NO_HORIZONS)).gain.value


def locked(development, simulated):
    """The row of an external cohort, and the gain of the development cohort's models in it."""
    outcome = development.outcome
    models = {development.label: forecasts.final_models(development)}
    reference = Reference(2, (), outcome.options, outcome.description, (), None, None, {}, models, {})
    row = row_of(simulated, reference=reference)
    return row, gain_of(validation.locked_forecast(reference, row, NO_HORIZONS, Notes()))


def covers(effect):
    """Whether the headline interval holds what this cohort's models gain in 4,000 new patients."""

    def measure(row, rng):
        truth = locked(row, cohorts.fixed_score(effect, 4000)(row.outcome.kind, rng))[1].gain.value
        interval = Gain.of(row, row.refit(draws=DRAWS, seed=0)).gain
        return interval.low <= truth <= interval.high

    return measure


@dataclass(frozen=True)
class Scenario:
    simulate: Callable
    kinds: tuple = cohorts.KINDS
    also: dict | None = None  # further measures, by what they are called; taken of the first cohorts only
    signal: bool = False
    external: bool = False  # a second cohort validates the first


SITE_Z = {"site check's z": site_z, "the same without splits": site_z_without_splits}
SCENARIOS = {
    "Nothing, 100 patients": Scenario(cohorts.planted("nothing", patients=100)),
    "Nothing": Scenario(cohorts.planted("nothing")),
    "Only age": Scenario(cohorts.planted("age")),
    "Only the site": Scenario(cohorts.planted("site"), also={"site check's z": site_z}),
    "A curved effect of age": Scenario(cohorts.planted("curve")),
    "The site and a curve": Scenario(cohorts.planted("site", "curve"), also={"passes both apart": passes_checks_apart}),
    "A covariate that is mostly zero": Scenario(cohorts.planted("nodes")),
    "The number of patches": Scenario(cohorts.planted("patches", effect=1)),
    "The number of slides": Scenario(cohorts.planted("slides", effect=1)),
    "Pen": Scenario(cohorts.planted("pen", effect=1)),
    "Only a competing event": Scenario(cohorts.third_status, ("survival",), {"predicted − observed risk": risk_error}),
    "Nothing, split by site": Scenario(cohorts.split_by_site, also={"runs backwards": runs_backwards}),
    "Real features, outcomes permuted": Scenario(cohorts.permuted(within_sites=False)),
    "Real features, permuted within sites": Scenario(cohorts.permuted(within_sites=True), also=SITE_Z),
    "Fixed score: large strata": Scenario(cohorts.stratified(60), also={"cross-validated gain": cross_validated_gain}),
    "Fixed score: strata of three": Scenario(cohorts.stratified(3, 150)),
    "Fixed score: crossing hazards": Scenario(
        cohorts.crossing_hazards, ("survival",), {"global test rejects": hazards_rejected}
    ),
    "Fixed score: a probability by age": Scenario(
        cohorts.probability, ("binary",), {"predicted − observed in the lowest third": low_risk_error}
    ),
    "Fixed score: one binary covariate": Scenario(
        cohorts.binary_covariate, also={"cross-validated gain": cross_validated_gain}
    ),
    "Fixed score: unequal spread": Scenario(cohorts.unequal_spread, ("numeric",)),
    "Fixed score: 11 coefficients, 60 patients": Scenario(cohorts.many_coefficients),
    "Fixed score: an external cohort": Scenario(cohorts.fixed_score(0), external=True),
    "Fixed score: noise": Scenario(cohorts.fixed_score(0), also={"gain's interval covers": covers(0)}),
    "Fixed score: a signal": Scenario(
        cohorts.fixed_score(0.35), also={"gain's interval covers": covers(0.35)}, signal=True
    ),
    "A weak signal": Scenario(cohorts.planted("signal", effect=0.35), signal=True),
    "A strong signal, 100 patients": Scenario(cohorts.planted("signal", effect=0.7, patients=100), signal=True),
}


def one_cohort(name, kind, head, number):
    seed = zlib.crc32(f"{name} {kind} {head} {number}".encode())
    rng = np.random.default_rng(seed)
    scenario = SCENARIOS[name]
    row = row_of(scenario.simulate(kind, rng), head, seed)
    gain = None
    if scenario.external:
        row, gain = locked(row, scenario.simulate(kind, rng))
    measures = (scenario.also or {}).values() if number < FURTHER_COHORTS else ()
    further = [float(measure(row, rng)) for measure in measures]
    return {
        "plain": row.evidence.likelihood_ratio > Z**2 and row.evidence.as_claimed,
        "verdict": verdicts([row], [gain])[0],
        **dict(zip(("first", "second"), [*further, np.nan, np.nan], strict=False)),
    }


def extend(minutes, head, only):
    done = set(pd.read_csv(RESULTS)[KEYS].itertuples(index=False, name=None)) if RESULTS.exists() else set()
    RESULTS.parent.mkdir(exist_ok=True)
    names = [
        name
        for name in SCENARIOS
        if any(part.lower() in name.lower() for part in only)
        and (cohorts.TCGA.exists() or not name.startswith("Real"))
        and (head == "ridge" or not name.startswith("Fixed"))
    ]
    stop = time.process_time() + 60 * minutes
    for round_ in itertools.count():
        if time.process_time() >= stop or not names:
            return
        keys = [  # four cohorts of every row in a round, however many kinds it has
            (name, kind, head, round_ * repeats + index)
            for name in names
            for repeats in [len(cohorts.KINDS) // len(SCENARIOS[name].kinds)]
            for kind, index in itertools.product(SCENARIOS[name].kinds, range(repeats))
        ]
        if lines := [dict(zip(KEYS, key, strict=True)) | one_cohort(*key) for key in keys if key not in done]:
            pd.DataFrame(lines).to_csv(RESULTS, mode="a", header=not RESULTS.exists(), index=False, float_format="%.4g")


def percent(flags):
    rate = flags.mean()
    return f"{100 * rate:.1f} ± {100 * (rate * (1 - rate) / len(flags)) ** 0.5:.1f}" if len(flags) else ""


def show(results):
    header = ["The score carries", "Cohorts", "Plain test", "Even if qualified", "Unqualified", *cohorts.KINDS, "Also"]
    print("| " + " | ".join(header) + " |\n" + "| --- " * len(header) + "|")
    for name, scenario in SCENARIOS.items():
        rows = results[results.scenario == name]
        if rows.empty:
            continue
        adds = rows.verdict == "adds"
        further = [
            f"{label} {rows[column].mean():.3f} ± {rows[column].sem():.3f}"
            for label, column in zip(scenario.also or {}, ("first", "second"), strict=False)
        ]
        cells = [name, str(len(rows)), *map(percent, (rows.plain, rows.verdict != "not shown", adds))]
        cells += [percent(adds[rows.outcome == kind]) for kind in cohorts.KINDS]
        print("| " + " | ".join([*cells, "; ".join(further)]) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=0, help="CPU-minutes to spend on more cohorts")
    parser.add_argument("--head", default="ridge", help="a head of fit-mil, for the cross-validated scores")
    parser.add_argument("--only", action="append", help="simulate only the rows whose names hold this text")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    extend(arguments.minutes, arguments.head, arguments.only or [""])
    if not RESULTS.exists():
        parser.error("no cohorts are saved yet; give --minutes")
    results = pd.read_csv(RESULTS)
    print("Percent of cohorts in which the score is said to add, ± the Monte Carlo standard error. The plain test is")
    print("the likelihood ratio at 2.5% with the right sign. The last four columns are unqualified claims by outcome.")
    print("Target: unqualified claims at most 5 in every row without a signal.")
    for head, rows in results.groupby("head"):
        print(f"\nCross-validated scores by {head}:\n")
        show(rows)
    null = results[~results.scenario.map(lambda name: SCENARIOS[name].signal)]
    rates = (null.verdict == "adds").groupby(null.scenario).mean()
    print(f"\nThe highest rate of unqualified false claims is {100 * rates.max():.1f}, in: {rates.idxmax()}")


if __name__ == "__main__":
    main()
