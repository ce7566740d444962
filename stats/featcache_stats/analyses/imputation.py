"""Multiple imputation of covariates by chained equations, and Rubin's rules."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from featcache_stats.common.arrays import Floats
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError
from featcache_stats.models.added_value import Evidence, Rule, wald
from featcache_stats.models.codes import ALIASED
from featcache_stats.models.family import Fit
from featcache_stats.models.terms import Term, is_numeric, matrix
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import Interval

if TYPE_CHECKING:
    from featcache_stats.analyses import chained_equations
else:
    chained_equations = deferred("featcache_stats.analyses.chained_equations")

DONORS = 5  # as in R's mice
BURN_IN = 10  # cycles before the first imputation
CYCLES_BETWEEN = 3
FEWEST_OBSERVED = 10


@dataclass(frozen=True)
class Pooled:
    """An estimate over all imputations."""

    estimate: float
    error: float
    degrees_of_freedom: float
    missing_information: float  # the share of the variance that is due to the missing values

    def interval(self, widening: float = 1) -> Interval:
        return wald(self.estimate, widening * self.error, self.degrees_of_freedom)

    def evidence(self, rule: Rule) -> Evidence:
        """The test of a score whose coefficient this is. There is no pooled likelihood ratio."""
        as_claimed = self.estimate > 0 or not rule.directed
        return Evidence(np.nan, self.estimate, self.z, rule.p_value(self.z), as_claimed)

    @property
    def z(self) -> float:
        """The normal deviate with the tail probability of the estimate's t statistic."""
        t = self.estimate / self.error
        tail = stdtr(self.degrees_of_freedom, -abs(t))
        return float(np.copysign(ndtri(max(tail, np.finfo(float).tiny)), t))


def impute(
    outcome: Outcome, variables: pd.DataFrame, predictors: Floats, *, imputations: int, seed: int
) -> list[pd.DataFrame]:
    """Make copies of `variables` whose gaps hold the values of similar patients, by predictive mean matching.

    `predictors`, (patients, columns), are complete and stand for the rest of the analysis: the score and any sites.
    The outcome is a predictor too, or an imputed covariate would lose its effect and the score be credited with it.
    """
    for name, observed in variables.count().items():
        if observed < FEWEST_OBSERVED:
            raise DataError(
                f'--impute needs {FEWEST_OBSERVED} patients with a value of "{name}", and {observed} have one'
            )
    rng = np.random.default_rng(seed)
    blocks = {name: _encoded(values) for name, values in variables.items()}
    complete = _standardised(np.column_stack([predictors, outcome.predictors()]))
    columns = np.hstack([*(block.to_numpy() for block in blocks.values()), complete])
    # The library writes the columns' names into formulas, so it gets none of the user's.
    chain = chained_equations.Chain(pd.DataFrame(columns).add_prefix("x"), k_pmm=DONORS, rng=rng)
    ends = np.cumsum([block.shape[1] for block in blocks.values()])
    copies = []
    for imputation in range(imputations):
        with warnings.catch_warnings(action="ignore"):  # collinear predictors are harmless to a prediction
            chain.update_all(CYCLES_BETWEEN if imputation else BURN_IN)
        drawn = np.split(chain.data.to_numpy(), ends, axis=1)
        completed = {name: _decoded(variables[name], drawn[index], rng) for index, name in enumerate(blocks)}
        copies.append(pd.DataFrame(completed, variables.index))
    return copies


def pooled_coefficients(
    outcome: Outcome, terms: Sequence[Term], copies: Sequence[pd.DataFrame], score: Floats
) -> list[Pooled]:
    """Fit the model with the score to each copy, and pool each column of its design; the score's is the last."""
    family = outcome.model()
    return pool_columns(outcome, [family.fit(family.problem(matrix(terms, variables), score)) for variables in copies])


def pool_fits(outcome: Outcome, fits: Sequence[Fit]) -> Fit:
    """One fit with the pooled coefficients and errors, the fewest degrees of freedom of any, and no likelihood."""
    pooled = pool_columns(outcome, fits)
    status = np.max([fit.status for fit in fits], axis=0)
    variances = np.nan_to_num([column.error**2 for column in pooled])
    freedom = min((column.degrees_of_freedom for column in pooled if column.error > 0), default=np.inf)
    return Fit(np.array([column.estimate for column in pooled]), np.diag(variances), status, np.nan, freedom)


def pool_columns(outcome: Outcome, fits: Sequence[Fit]) -> list[Pooled]:
    """Apply Rubin's rules to each coefficient of one model's fits to the copies."""
    estimates = np.array([fit.coefficients for fit in fits])
    errors = np.array([fit.errors for fit in fits])
    # As in R's mice, the events count in a model of hazards, and else the patients.
    informative = len(outcome) if outcome.follow_up is None else outcome.model().events
    complete_df = max(1.0, informative - int(np.count_nonzero(fits[0].status != ALIASED)))
    return [rubin(*column, complete_df=complete_df) for column in zip(estimates.T, errors.T, strict=True)]


def rubin(estimates: Floats, errors: Floats, *, complete_df: float) -> Pooled:
    """Pool each imputation's estimate and standard error, with the degrees of freedom of Barnard and Rubin (1999).

    `complete_df` is what the model would have if no value were missing.
    """
    imputations = len(estimates)
    between = (1 + 1 / imputations) * estimates.var(ddof=1)
    total = np.mean(errors**2) + between
    share = between / total
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
    degrees_of_freedom = 1 / (share**2 / (imputations - 1) + 1 / observed_df)
    return Pooled(float(estimates.mean()), float(np.sqrt(total)), float(degrees_of_freedom), float(share))


def _levels(values: pd.Series) -> pd.Index:
    """The most common first: it has no indicator, so the chain passes through it between the others."""
    return values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index


def _standardised(columns: Floats) -> Floats:
    spread = np.nanstd(columns, axis=0)
    return (columns - np.nanmean(columns, axis=0)) / np.where(spread > 0, spread, 1)


def _encoded(values: pd.Series) -> pd.DataFrame:
    if is_numeric(values):
        return pd.DataFrame(_standardised(values.to_numpy()[:, None]))
    indicators = values.to_numpy()[:, None] == _levels(values).to_numpy()[1:]
    return pd.DataFrame(np.where(values.isna().to_numpy()[:, None], np.nan, indicators))


def _decoded(values: pd.Series, drawn: Floats, rng: np.random.Generator) -> pd.Series:
    if values.notna().all():
        return values
    if is_numeric(values):  # each draw is a donor's standardised value, which leads back to theirs exactly
        donors = dict(zip(_encoded(values)[0], values, strict=True))
        return pd.Series([donors[value] for value in drawn[:, 0]], values.index, dtype=float)
    # Each indicator has its own donor, so rarely two are set: one of them is then taken at random.
    votes = np.column_stack([np.full(len(drawn), 0.5), drawn * rng.uniform(1, 2, drawn.shape)])
    return pd.Series(_levels(values)[votes.argmax(axis=1)], values.index, dtype=object)
