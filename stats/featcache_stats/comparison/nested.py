"""One row of the comparison: a covariate set's models without and with the score, on the same patients."""

from collections.abc import Sequence
from functools import cached_property

from featcache_stats.common.arrays import Floats
from featcache_stats.comparison.checks import Check, sensitivity_checks
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.covariates import set_label
from featcache_stats.models.added_value import Evidence
from featcache_stats.models.bootstrap import Refits, refit
from featcache_stats.models.family import Fit
from featcache_stats.models.problem import Problem
from featcache_stats.models.terms import Term, matrix


class NestedModels:
    def __init__(self, cohort: Cohort, names: tuple[str, ...], terms: tuple[Term, ...] = ()) -> None:
        self.cohort = cohort
        self.names = names
        self.label = set_label(names)
        self.outcome = cohort.complete(names)
        self.variables = cohort.variables.loc[self.outcome.patients, list(names)]
        self.terms = terms or tuple(cohort.term(name, self.variables[name]) for name in names)
        self.covariates = matrix(self.terms, self.variables)
        self.score = cohort.score.for_model(self.outcome)
        self.family = self.outcome.model()
        self.without = self.family.problem(self.covariates)
        self.with_score = self.family.problem(self.covariates, self.score)

    @property
    def complete_cases(self) -> "NestedModels":
        """The row without any imputed value. An imputation has seen the outcome, so no prediction may rest on one."""
        return self

    @cached_property
    def fits(self) -> tuple[Fit, Fit]:
        """Without the score, and with it."""
        return self.family.fit(self.without), self.family.fit(self.with_score)

    @cached_property
    def evidence(self) -> Evidence:
        return self.cohort.score.rule.weigh(self.family, *self.fits, self.covariates.shape[1])

    @cached_property
    def checks(self) -> dict[Check, Evidence]:
        """The same test against each simpler explanation that applies."""
        return sensitivity_checks(self.cohort, self.outcome, self.terms, self.variables)

    @property
    def is_score_as_it_stands(self) -> bool:
        """Alone, a score is not refitted, since that would mend a backwards one."""
        return not self.names and self.cohort.score.rule.directed

    def refit(self, *, draws: int, seed: int) -> Refits:
        """The last model is with the score."""
        models: list[Problem | Floats] = [self.without, self.with_score]
        if not self.names:
            models = [self.cohort.score.of(self.outcome) if self.is_score_as_it_stands else self.with_score]
        return refit(self.family, self.outcome.weighted_metric, models, draws=draws, seed=seed)


def main_row(rows: Sequence[NestedModels]) -> NestedModels:
    """The hardest test, and the one that the finding is about: the largest set, or the last of several as large."""
    return max(reversed(rows), key=lambda row: len(row.names))
