"""One row of the comparison: a covariate set's models without and with the score, on the same patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from featcache_stats.common.arrays import Floats
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.covariates import set_label
from featcache_stats.models.added_value import Evidence
from featcache_stats.models.families import Family, Fit, family_of
from featcache_stats.models.out_of_bag import OutOfBag, out_of_bag
from featcache_stats.models.problem import Problem
from featcache_stats.models.terms import Term, matrix


class Row:
    def __init__(self, cohort: Cohort, names: tuple[str, ...]) -> None:
        self.cohort, self.names, self.label = cohort, names, set_label(names)
        self.outcome = cohort.complete(names)
        self.variables = cohort.variables.loc[self.outcome.patients, list(names)]
        self.terms = tuple(Term.of(name, self.variables[name]) for name in names)
        self.score = cohort.score.of(self.outcome)
        self.models = self._models(self.terms, cohort.strata)

    @cached_property
    def fits(self) -> tuple[Fit, Fit]:
        """Without the score, and with it."""
        return self.models.fits(check_hazards=True)

    @cached_property
    def evidence(self) -> Evidence:
        return _weigh(self.cohort.score.rule, *self.fits)

    @cached_property
    def within_sites(self) -> Evidence | None:
        sites, strata = self.cohort.sites, self.cohort.strata
        if sites is None:
            return None
        return self._evidence(self._models(self.terms, sites if strata is None else sites + "\n" + strata))

    @cached_property
    def with_splines(self) -> Evidence | None:
        curved = tuple(term.curved(self.variables[term.name]) for term in self.terms)
        return None if curved == self.terms else self._evidence(self._models(curved, self.cohort.strata))

    def out_of_bag(self, *, draws: int, seed: int) -> OutOfBag:
        """The last values are with the score. Alone it is scored as it is: a refit would mend a backwards score."""
        models: list[Problem | Floats] = [self.models.without, self.models.with_score]
        if not self.names:
            models = [self.score if self.cohort.score.rule.directed else self.models.with_score]
        return out_of_bag(self.models.family, models, draws=draws, seed=seed)

    def _models(self, terms: tuple[Term, ...], strata: pd.Series | None) -> "Pair":
        return Pair.of(family_of(self.outcome, strata), matrix(terms, self.variables), self.score)

    def _evidence(self, models: "Pair") -> Evidence:
        return _weigh(self.cohort.score.rule, *models.fits())


@dataclass(frozen=True, eq=False)
class Pair:
    family: Family[Any]
    without: Problem
    with_score: Problem

    @classmethod
    def of(cls, family: Family[Any], covariates: Floats, score: Floats) -> "Pair":
        return cls(family, family.problem(covariates), family.problem(covariates, score))

    def fits(self, *, check_hazards: bool = False) -> tuple[Fit, Fit]:
        return self.family.fit(self.without), self.family.fit(self.with_score, check_hazards=check_hazards)


def main_row(rows: Sequence[Row]) -> Row:
    """The hardest test, and the one that the finding is about: the largest set, or the last of several as large."""
    return max(reversed(rows), key=lambda row: len(row.names))


def _weigh(rule: Any, without: Fit, with_score: Fit) -> Evidence:
    ratio = max(0.0, 2 * (with_score.log_likelihood - without.log_likelihood))
    coefficient = float(with_score.coefficients[-1])
    z = ratio**0.5 * (1 if coefficient >= 0 else -1)
    return Evidence(ratio, coefficient, z, rule.p_value(z), coefficient > 0 or not rule.directed)
