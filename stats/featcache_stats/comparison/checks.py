"""Sensitivity analyses: the test of added value against simpler explanations, one at a time and all at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featcache_stats.comparison.cohort import Cohort
from featcache_stats.models.added_value import Evidence
from featcache_stats.models.terms import Term, matrix
from featcache_stats.outcomes import Outcome
from featcache_stats.tissue_amounts import amount_columns


@dataclass(frozen=True)
class Check:
    name: str  # in tables/sensitivity.csv
    condition: str  # as a sentence names it
    explanation: str  # what the score may reflect if it fails
    method: str


SITES = Check(
    "stratified by site",
    "when patients are compared only within their site",
    "differences between sites",
    "stratified by site",
)
SPLINES = Check(
    "splines",
    "when numeric covariates may have curved effects",
    "a curved effect of a covariate",
    "with numeric covariates as restricted cubic splines, and an indicator for any value that a fifth of patients had",
)
TISSUE = Check(
    "amount of tissue",
    "when the amount of tissue is allowed for",
    "the amount of tissue (patches, slides or pen)",
    "adjusted for the recorded amounts of tissue (patches, slides and share of pen)",
)
JOINT = Check("joint", "with all of these at once", "several simpler things together", "with all of these at once")


def sensitivity_checks(
    cohort: Cohort, outcome: Outcome, terms: Sequence[Term], variables: pd.DataFrame
) -> dict[Check, Evidence]:
    """`outcome`, `terms` and `variables` are those of one row. The joint check is last, if any applies."""
    curved = [term.curved(variables[term.name]) for term in terms]
    amounts = [] if cohort.amounts is None else list(amount_columns(cohort.amounts, outcome.patients).values())

    def test(*checks: Check) -> Evidence:
        columns = [matrix(curved if SPLINES in checks else terms, variables), *(amounts if TISSUE in checks else ())]
        within = outcome
        if SITES not in checks:
            score = cohort.score.for_model(outcome)
        elif cohort.strata is not None and outcome.model().has_small_strata:  # sites would break up matched sets
            by_site = outcome.unstratified().stratified(cohort.sites)
            score = cohort.score.within_splits(by_site)
            columns.append(pd.get_dummies(by_site.strata_codes, drop_first=True).to_numpy(float))
        else:
            within = outcome.stratified(cohort.sites)
            score = cohort.score.within_splits(within)
        return cohort.score.rule.test(within.model(), np.hstack(columns), score)

    applies = {SITES: cohort.sites is not None, SPLINES: curved != list(terms), TISSUE: bool(amounts)}
    found = {check: test(check) for check in applies if applies[check]}
    if found:
        found[JOINT] = test(*found) if len(found) > 1 else next(iter(found.values()))
    return found
