"""The out-of-bag bootstrap beside loops over lifelines, statsmodels and R, and the whole compare-clinical command.

    python -m benchmarks.bootstrap [resampling | command | scale]

The cohort is synthetic, in the shape of Jiang et al.'s: 296 patients, about 49 deaths, and a rare category that
separates in most draws. A draw is a fit and its out-of-bag metric; ours also has the two metrics of its optimism.
The baselines run a few draws of each of the 13 models, on one core, and their CPU time is scaled to 10,000.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from featcache_stats.clinical.patients import join_tables
from featcache_stats.comparison.analysis import prepare
from featcache_stats.options import AnalysisOptions, OutcomeOptions
from featcache_stats.scores import read_named_scores

DRAWS = 10_000
SETS = ("age", "gender", "race", "diagnosis", "idh", "age+idh")
OUTCOMES = {"Cox": {"time": "days", "event": "dead"}, "logistic": {"label": ("marker",)}}
FLAGS = {"Cox": ["--time", "days", "--event", "dead"], "logistic": ["--label", "marker"]}
R_LOOP = """
suppressMessages(library(survival))
arguments <- commandArgs(TRUE); cox <- arguments[1] == "Cox"; draws <- as.integer(arguments[2])
tables <- lapply(arguments[-(1:2)], function(path) as.matrix(read.csv(path)))
control <- coxph.control(); family <- binomial()
cat(system.time(suppressWarnings(for (table in tables) {
  y <- if (cox) Surv(table[, 1], table[, 2]) else table[, 1]
  x <- table[, -seq_len(1 + cox), drop = FALSE]
  for (draw in seq_len(draws)) {
    drawn <- sample(nrow(x), replace = TRUE); left <- setdiff(seq_len(nrow(x)), drawn)
    fit <- if (cox) coxph.fit(x[drawn, , drop = FALSE], y[drawn], NULL, NULL, NULL, control, NULL, "efron", NULL,
                              resid = FALSE) else glm.fit(x[drawn, , drop = FALSE], y[drawn], family = family)
    beta <- replace(fit$coefficients, is.na(fit$coefficients), 0)
    concordancefit(y[left], drop(x[left, , drop = FALSE] %*% beta), reverse = cox, std.err = FALSE)
  }
}))[["user.self"]])
"""


def cohort(patients):
    rng = np.random.default_rng(0)
    age, score, idh = rng.normal(size=patients), rng.normal(size=patients), rng.random(patients) < 0.88
    risk = 0.4 * age + 0.4 * score - 2 * idh
    death, loss = rng.exponential(1100 * np.exp(-risk)), rng.exponential(1200, patients)
    return pd.DataFrame(
        {
            "patient_id": [f"TCGA-{site:02}-{row:04X}" for row, site in enumerate(rng.integers(25, size=patients))],
            "age": (41 + 13 * age).round(),
            "gender": rng.choice(["female", "male"], patients),
            "race": rng.permutation(np.resize(["a"] + ["b"] * 5 + ["c"] * 13 + ["d"] * 277, patients)),
            "diagnosis": rng.choice(["astrocytoma", "mixed", "oligodendroglioma"], patients, p=[0.2, 0.44, 0.36]),
            "idh": idh.astype(int),
            "days": np.minimum(death, loss).round(),
            "dead": (death <= loss).astype(int),
            "marker": (rng.random(patients) < expit(risk - 0.5)).astype(int),
            "score": score,
        }
    )


def rows_of(model, patients, sets=SETS):
    table = join_tables([cohort(patients)])
    scores = read_named_scores(["score"], table, ())
    return prepare(table, scores, OutcomeOptions(**OUTCOMES[model]), AnalysisOptions(covariates=sets)).rows


def timed(work):
    """Seconds on the clock, and of CPU time in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def ours(rows, draws):
    rows[-1].refit(draws=1, seed=0)  # loads the compiled code
    return timed(lambda: [row.refit(draws=draws, seed=0) for row in rows])


def tables_of(rows):
    """Each of the 13 models as a table of its outcome and its design."""
    problems = [problem for row in rows for problem in (row.without, row.with_score)][1:]
    return [pd.DataFrame(np.c_[rows[0].outcome.values, problem.standardised]).add_prefix("c") for problem in problems]


def python_loop(model, tables, draws):
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError
    from lifelines.utils import concordance_index
    from sklearn.metrics import roc_auc_score
    from statsmodels.api import GLM, families

    def one(drawn, left):
        drawn = drawn.loc[:, drawn.any()]
        if model == "logistic":
            fit = GLM(drawn.c0, drawn.iloc[:, 1:], families.Binomial()).fit()
            return roc_auc_score(left.c0, left[fit.params.index] @ fit.params)
        try:
            fit = CoxPHFitter().fit(drawn, "c0", "c1")
        except ConvergenceError:  # lifelines gives up on some separated draws; their time counts all the same
            return None
        return concordance_index(left.c0, -fit.predict_partial_hazard(left), left.c1)

    def loop():
        rng = np.random.default_rng(0)
        for table in tables:
            for drawn in rng.integers(len(table), size=(draws, len(table))):
                one(table.iloc[drawn].reset_index(drop=True), table.drop(drawn))

    with warnings.catch_warnings(action="ignore"):
        return timed(loop)[1] * DRAWS / draws


def r_loop(model, tables, draws):
    with tempfile.TemporaryDirectory() as folder:
        script, paths = Path(folder, "loop.R"), [Path(folder, f"{index}.csv") for index in range(len(tables))]
        script.write_text(R_LOOP)
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        return float(subprocess.check_output(["Rscript", script, model, str(draws), *paths])) * DRAWS / draws


def resampling():
    print("| 13 models × 10,000 draws | seconds | ratio | ratio to featcache's CPU-seconds | target |")
    print("| --- " * 5 + "|")
    for model, (library, function) in {
        "Cox": ("lifelines", "coxph.fit"),
        "logistic": ("statsmodels", "glm.fit"),
    }.items():
        rows = rows_of(model, 296)
        (wall, cpu), tables = ours(rows, DRAWS), tables_of(rows)
        print(f"| {model}, featcache | {wall:.2f} ({cpu:.2f} of CPU) | | | |")
        baselines = {library: (python_loop(model, tables, 12), "≥ 500×")}
        if shutil.which("Rscript"):
            baselines[f"R's {function}"] = r_loop(model, tables, 300), "≥ 10×"
        for name, (seconds, target) in baselines.items():
            stated = target if model == "Cox" else ""
            print(f"| {model}, {name} | {seconds:,.0f} | {seconds / wall:,.0f}× | {seconds / cpu:,.0f}× | {stated} |")


def run_command(model, patients, draws, **environment):
    with tempfile.TemporaryDirectory() as folder:
        cohort(patients).to_csv(Path(folder, "table.csv"), index=False)
        words = ["--table", "table.csv", "--scores", "score", "--out", "out", "--bootstrap", str(draws), *FLAGS[model]]
        words += [word for each in SETS for word in ("--covariates", each)]
        program = [Path(sys.executable).with_name("featcache"), "compare-clinical", *words]
        return timed(
            lambda: subprocess.run(program, cwd=folder, env=os.environ | environment, capture_output=True, check=True)
        )[0]


def command():
    print("| The whole command, 296 patients | seconds | target |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as cache:
        for name, model in (("Cox, first run, compiling", "Cox"), ("Cox", "Cox"), ("logistic", "logistic")):
            print(f"| {name} | {run_command(model, 296, DRAWS, NUMBA_CACHE_DIR=cache):.1f} | < 10 once compiled |")


def scale():
    print("| Patients | CPU µs a draw, Cox | ns ÷ (n log₂ n) | CPU µs a draw, logistic | ns ÷ (n log₂ n) |")
    print("| --- " * 5 + "|")
    for patients in (300, 3_000, 30_000):
        draws, cells = 9_000_000 // patients, []
        for model in OUTCOMES:
            each = ours(rows_of(model, patients, ("age+idh",))[1:], draws)[1] / draws / 2
            cells += [f"{each * 1e6:,.0f}", f"{each * 1e9 / (patients * np.log2(patients)):.1f}"]
        print(f"| {patients:,} | {' | '.join(cells)} |")
    seconds = run_command("Cox", 30_000, 200)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"\nThe whole command at 30,000 patients and 200 draws: {seconds:.0f} s, and at most {peak:,.0f} MB.")


def main():
    parts = {"resampling": resampling, "command": command, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for name, part in parts.items():
        if chosen in (None, name):
            part()
            print()


if __name__ == "__main__":
    main()
