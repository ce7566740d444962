"""How often each test and interval claims added value, in synthetic cohorts scored by fit-mil's own heads and splits.

    python -m benchmarks.error_rates --minutes 25    # simulate for that many more CPU-minutes, then print the tables
    python -m benchmarks.error_rates                 # print the tables of the saved cohorts

Cohorts are appended to results/error_rates.csv and each has its own seed, so a run can be stopped and resumed. Delete
that file after a change to training or to the tests.
"""

import argparse
import gc
import itertools
import math
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from featcache.mil.fitting import cross_validate
from featcache_stats.api import CompareOptions
from featcache_stats.clinical.patients import read_patients
from featcache_stats.coding import read_outcomes
from featcache_stats.comparison.cohort import assemble
from featcache_stats.comparison.forecasts import forecast_within, of_forecasts
from featcache_stats.comparison.horizons import Clock
from featcache_stats.comparison.measures import Measurer
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.rows import Row
from featcache_stats.comparison.verdict import holm, verdicts
from featcache_stats.models.added_value import ALPHA, Z
from featcache_stats.resampling import percentiles
from featcache_stats.splits import rotated_blocks

RESULTS = Path(__file__).with_name("results") / "error_rates.csv"
FEATURES, PATCHES, SITES, DRAWS = 16, 4, 6, 300
OUTCOMES = {"survival": {"time": "time", "event": "event"}, "binary": {"label": ("label",)}}
HEADS = {"mean": 1, "linear": 1, "abmil": 5}  # each takes part in every so-manyth round; abmil costs the most
SIZES = (100, 300)
# What the features carry, and how many cohorts of it each round has. Age affects the outcome in all of them.
SCENARIOS = {"noise": 3, "age": 2, "site": 1, "curve": 1, "weak": 2, "strong": 1}
DESCRIPTIONS = {
    "noise": "nothing",
    "age": "age only",
    "site": "the site only",
    "curve": "a curved effect of age",
    "weak": "a weak signal",
    "strong": "a strong signal",
}


def simulate(scenario, patients, rng):
    """Return a clinical table and a bag for each of its patients."""
    age, hidden, site = rng.normal(size=patients), rng.normal(size=patients), rng.integers(SITES, size=patients)
    site_effect = rng.permutation(np.linspace(-1.5, 1.5, SITES))[site]
    carried, effect = {
        "noise": (0 * age, 0),
        "age": (age, 0),
        "site": (site_effect, 0.6),
        "curve": ((age**2 - 1) / 2**0.5, 0.6),
        "weak": (hidden, 0.35),
        "strong": (hidden, 0.7),
    }[scenario]
    risk = 0.6 * age + effect * carried
    direction = rng.normal(size=FEATURES)
    means = rng.normal(size=(patients, FEATURES)) + 2.5 * np.outer(carried, direction / np.linalg.norm(direction))
    bags = means[:, None] + 0.5 * rng.normal(size=(patients, PATCHES, FEATURES))
    death, loss = rng.exponential(np.exp(-risk)), rng.exponential(0.5, patients)
    table = pd.DataFrame(
        {
            "patient_id": [f"P{each:04}" for each in range(patients)],
            "age": 50 + 12 * age,
            "site": site,
            "time": np.minimum(death, loss),
            "event": death <= loss,
            "label": rng.random(patients) < expit(1.4 * risk - 0.8),
        }
    )
    return table, list(bags.astype(np.float32))


def one_cohort(scenario, patients, kind, head, number):
    seed = zlib.crc32(f"{scenario} {patients} {kind} {head} {number}".encode())
    table, bags = simulate(scenario, patients, np.random.default_rng(seed))
    options = CompareOptions(table=(table,), scores=("score",), covariates=("age",), out="", **OUTCOMES[kind])
    (outcome,) = read_outcomes(read_patients(options), options)
    table["score"] = cross_validate(bags, outcome, rotated_blocks(outcome, repeats=8, seed=seed), head=head, seed=seed)

    cohort = assemble(options, None, Notes())
    rows = [Row(cohort, names) for names in cohort.sets]
    row, measurer = rows[-1], Measurer(Clock(None, {}), DRAWS, seed)
    without, with_score = row.out_of_bag(draws=DRAWS, seed=seed).values
    return {
        "z": math.copysign(row.evidence.likelihood_ratio**0.5, row.evidence.coefficient),
        "wald": row.fits[1].coefficients[-1] / row.fits[1].errors[-1],
        "p_holm": holm(rows)[-1],
        "verdict": verdicts(rows)[-1],
        "out_of_bag_low": percentiles(with_score - without).low,
        "cross_validated_low": of_forecasts([forecast_within(row, measurer)], measurer).difference_low[0],
    }


def extend(minutes):
    keys = ["scenario", "patients", "outcome", "head", "number"]
    done = set(pd.read_csv(RESULTS)[keys].itertuples(index=False, name=None)) if RESULTS.exists() else set()
    RESULTS.parent.mkdir(exist_ok=True)
    stop = time.process_time() + 60 * minutes
    for round_ in itertools.count():
        for head, kind, patients, (scenario, each) in itertools.product(HEADS, OUTCOMES, SIZES, SCENARIOS.items()):
            for key in ((scenario, patients, kind, head, round_ * each + index) for index in range(each)):
                if time.process_time() > stop:
                    return
                if key not in done and (round_ + 1) % HEADS[head] == 0:
                    gc.freeze()  # statsmodels collects garbage in each of Holm's adjustments
                    line = pd.DataFrame([dict(zip(keys, key, strict=True)) | one_cohort(*key)])
                    line.to_csv(RESULTS, mode="a", header=not RESULTS.exists(), index=False, float_format="%.4g")


def claims(results):
    return pd.DataFrame(
        {
            "plain LR test": results.z.abs() > Z,
            "plain, positive sign": results.z > Z,
            "halved, two-sided, positive sign": results.z > Z * 2**0.5,
            "p_holm": results.p_holm < ALPHA,
            "verdict, even if qualified": results.verdict != "not shown",
            "verdict, unqualified": results.verdict == "adds",
            "Wald": results.wald > Z,
            "Wald × √2": results.wald > Z * 2**0.5,
            "out-of-bag interval": results.out_of_bag_low > 0,
            "cross-validated interval": results.cross_validated_low > 0,
        }
    )


def show(results, by):
    claimed = claims(results)
    print("\n| " + " | ".join([*by, "cohorts", *claimed]) + " |\n" + "| --- " * (len(by) + 1 + claimed.shape[1]) + "|")
    for key, group in claimed.groupby([results[each] for each in by], observed=True):
        rates = [f"{100 * rate:.1f} ± {100 * (rate * (1 - rate) / len(group)) ** 0.5:.1f}" for rate in group.mean()]
        print("| " + " | ".join([*map(str, key), str(len(group)), *rates]) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=0, help="CPU-minutes to spend on more cohorts")
    extend(parser.parse_args().minutes)
    if not RESULTS.exists():
        parser.error("no cohorts are saved yet; give --minutes")
    results = pd.read_csv(RESULTS)
    results["features carry"] = pd.Categorical(results.scenario.map(DESCRIPTIONS), DESCRIPTIONS.values())
    print("Percent of synthetic cohorts in which the score is said to add to age, ± the Monte Carlo standard error.")
    print("Targets: the verdict at most 5 without a signal, and with one at least 3/4 of the plain test's rate.")
    show(results, ["features carry", "patients"])
    null = results[results.scenario.isin(["noise", "age"])]
    print("\nFeatures that carry nothing or age only:")
    show(null.assign(heads="all"), ["heads"])
    show(null, ["head", "outcome"])
    found = claims(results[results.scenario.isin(["weak", "strong"])]).mean()
    print("\nReal signals found, as a share of those that the plain test finds with a positive sign:")
    for name in ("verdict, even if qualified", "verdict, unqualified"):
        print(f"- {name}: {found[name] / found['plain, positive sign']:.2f}")


if __name__ == "__main__":
    main()
