"""How often a score that adds nothing is claimed to add, when a covariate that it mirrors is often missing.

    python -m benchmarks.imputation --cohorts 200

The cohorts are synthetic. The score is fixed, so the test is that of an external cohort, which has no slack: a right
one claims added value in 2.5% of them. The last row has a true effect, and shows the power.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from featcache_stats.analyses.imputation import impute, pooled_coefficients
from featcache_stats.models.added_value import Rule
from featcache_stats.models.terms import Term, matrix
from featcache_stats.outcomes import classes_of, numeric_of, survival_of

PATIENTS = 250
RULE = Rule(external=True, directed=True)
# The outcome, the covariate that the score mirrors, what its gaps depend on, and the score's own effect.
SCENARIOS = [
    ("survival", "number", "nothing", 0),
    ("survival", "number", "the outcome", 0),
    ("survival", "category", "the score", 0),
    ("binary", "number", "the outcome", 0),
    ("binary", "category", "nothing", 0),
    ("numeric", "number", "the score", 0),
    ("survival", "curve", "nothing", 0),
    ("survival", "number", "nothing", 0.3),
]


def simulate(kind, covariate, gaps, effect, rng):
    """Return an outcome, its covariates with about 30% of one missing, and a score."""
    values = rng.normal(size=PATIENTS)
    carried = (values**2 - 1) / np.sqrt(2) if covariate == "curve" else values
    if covariate == "category":
        codes = rng.choice(3, PATIENTS, p=(0.45, 0.3, 0.25))
        values = np.array(["a", "b", "c"], object)[codes]
        carried = np.array([0, -1.3, 1.3])[codes]
    score = 0.7 * carried + 0.7 * rng.normal(size=PATIENTS)
    age = rng.normal(size=PATIENTS)
    risk = 0.7 * carried + 0.4 * age + effect * score
    if kind == "survival":
        death = rng.exponential(np.exp(-risk))
        loss = rng.uniform(0, 2, PATIENTS)
        outcome = survival_of(np.minimum(death, loss), death <= loss)
    elif kind == "binary":
        outcome = classes_of(rng.random(PATIENTS) < expit(risk))
    else:
        outcome = numeric_of(risk + rng.normal(size=PATIENTS))
    cause = {"nothing": 0, "the score": score, "the outcome": 2 * outcome.predictors()[:, 0] - 1}[gaps]
    missing = rng.random(PATIENTS) < expit(cause - 1)
    return outcome, pd.DataFrame({"covariate": pd.Series(values).mask(missing), "age": age}), score


def claims(outcome, variables, score, imputations, seed):
    """Whether each analysis claims added value, with the covariates both straight and curved."""
    terms = [Term.of(name, values) for name, values in variables.items()]
    curved = [term.curved(variables[term.name].dropna()) for term in terms]
    known = variables.notna().all(axis=1).to_numpy()
    family = outcome.take(known).model()
    copies = impute(outcome, variables, score[:, None], imputations=imputations, seed=seed)
    complete = [RULE.test(family, matrix(model, variables[known]), score[known]) for model in (terms, curved)]
    pooled = [pooled_coefficients(outcome, model, copies, score)[-1].evidence(RULE) for model in (terms, curved)]
    return {
        "complete cases": all(test.significant for test in complete),
        "pooled test": pooled[0].significant,
        "pooled, with curves too": all(test.significant for test in pooled),
        "pooled, and curves in complete cases": pooled[0].significant and complete[1].significant,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--imputations", type=int, default=10)
    arguments = parser.parse_args()
    rates = {}
    for index, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng(index)
        found = [claims(*simulate(*scenario, rng), arguments.imputations, seed) for seed in range(arguments.cohorts)]
        rates[scenario] = 100 * pd.DataFrame(found).mean()
    print(pd.DataFrame(rates).T.rename_axis(["outcome", "covariate", "gaps depend on", "effect"]).round(1).to_string())


if __name__ == "__main__":
    main()
