"""A row of the comparison whose missing covariates are imputed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from featcache_stats.analyses.imputation import Pooled, impute, pool_columns, pool_fits
from featcache_stats.comparison.checks import Check
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.nested import NestedModels, main_row
from featcache_stats.comparison.notes import Notes
from featcache_stats.models.added_value import Evidence
from featcache_stats.models.bootstrap import Refits
from featcache_stats.models.family import Fit

MOST_SITES = 10  # and strata, that each get an indicator in the imputation model


class ImputedModels(NestedModels):
    """Its patients are the whole cohort, and its tests and fits are pooled. Its `variables` are the first copy's."""

    def __init__(self, observed: NestedModels, cohorts: Sequence[Cohort]) -> None:
        super().__init__(cohorts[0], observed.names)
        self._observed = observed
        # Every copy takes the first one's terms, so that a coefficient means the same in all.
        self._copies = [NestedModels(cohort, self.names, self.terms) for cohort in cohorts]

    @property
    def complete_cases(self) -> NestedModels:
        return self._observed

    @cached_property
    def fits(self) -> tuple[Fit, Fit]:
        without, with_score = (pool_fits(self.outcome, [copy.fits[index] for copy in self._copies]) for index in (0, 1))
        return without, with_score

    @cached_property
    def pooled_score(self) -> Pooled:
        return pool_columns(self.outcome, [copy.fits[1] for copy in self._copies])[-1]

    @cached_property
    def evidence(self) -> Evidence:
        """Where the score has no standard error to pool, as under separation, the least favourable copy decides."""
        if np.isnan(self.pooled_score.error):
            return max((copy.evidence for copy in self._copies), key=lambda evidence: evidence.p_value)
        return self.pooled_score.evidence(self.cohort.score.rule)

    @cached_property
    def checks(self) -> dict[Check, Evidence]:
        """Imputed values follow straight lines, so they would leave a covariate's curved effect to the score."""
        return self._observed.checks

    def refit(self, *, draws: int, seed: int) -> Refits:
        """The draws are shared out among the copies."""
        shares = map(len, np.array_split(np.arange(draws), min(draws, len(self._copies))))
        parts = [self._copies[index].refit(draws=share, seed=seed + index) for index, share in enumerate(shares)]
        return Refits(
            apparent=np.mean([part.apparent for part in parts], axis=0),
            out_of_bag=np.hstack([part.out_of_bag for part in parts]),
            in_draw=np.hstack([part.in_draw for part in parts]),
            on_cohort=np.hstack([part.on_cohort for part in parts]),
            aliased=sum(part.aliased for part in parts),
            unbounded=sum(part.unbounded for part in parts),
        )


def with_imputation(rows: Sequence[NestedModels], *, imputations: int, seed: int, notes: Notes) -> list[NestedModels]:
    """Replace each row that lacks some patients by one that has them all."""
    cohort = rows[0].cohort
    if cohort.variables.notna().all(axis=None):
        notes.add("No patient lacks a covariate, so --impute changes nothing.")
        return list(rows)
    predictors = [cohort.score.for_model(cohort.outcome)]
    for groups in (cohort.sites, cohort.strata):
        if groups is not None:
            largest = groups.value_counts().sort_index().nlargest(MOST_SITES).index.to_numpy()
            predictors.append(groups[cohort.outcome.patients].to_numpy()[:, None] == largest)
    copies = impute(cohort.outcome, cohort.variables, np.column_stack(predictors), imputations=imputations, seed=seed)
    cohorts = [replace(cohort, variables=variables) for variables in copies]
    main = main_row(rows)
    if lacking := len(cohort.outcome) - len(main.outcome):
        notes.add(
            f"Missing covariates of {lacking:,} patients were imputed {imputations} times. The sensitivity checks, "
            f"subgroups and predictions use only the {len(main.outcome):,} patients who have them all."
        )
    return [row if len(row.outcome) == len(cohort.outcome) else ImputedModels(row, cohorts) for row in rows]


def against_complete_cases(rows: Sequence[NestedModels]) -> pd.DataFrame:
    """A line for each imputed row. A coefficient is for one unit of the score."""
    return pd.DataFrame(
        {
            "covariates": row.label,
            "n": len(row.outcome),
            "score_coefficient": row.evidence.coefficient,
            "p_value": row.evidence.p_value,
            "missing_information": row.pooled_score.missing_information,
            "complete_n": len(row.complete_cases.outcome),
            "complete_score_coefficient": row.complete_cases.evidence.coefficient,
            "complete_p_value": row.complete_cases.evidence.p_value,
        }
        for row in rows
        if isinstance(row, ImputedModels)
    )
