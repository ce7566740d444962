"""Tables made from the rows' models: the comparison itself, the sensitivity analyses and the coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.common.errors import examples
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.rows import Row
from featcache_stats.comparison.verdict import holm, verdicts
from featcache_stats.models import codes
from featcache_stats.models.added_value import ALPHA, wald, widening
from featcache_stats.models.families import Fit
from featcache_stats.models.out_of_bag import OutOfBag
from featcache_stats.resampling import Interval, percentiles

EVENTS_FOR_EACH_COEFFICIENT = 5
FATES = {
    codes.ESTIMATED: "",
    codes.ALIASED: "constant, or a copy of other columns",
    codes.UNBOUNDED: "no finite estimate (separation)",
}


def comparison(rows: Sequence[Row], draws: Sequence[OutOfBag]) -> pd.DataFrame:
    lines = []
    for row, drawn, p_holm, verdict in zip(rows, draws, holm(rows), verdicts(rows), strict=True):
        without, with_score = drawn.values[0], drawn.values[-1]
        lines.append(
            {"covariates": row.label, "n": len(row.outcome), "events": row.outcome.events}
            | (percentiles(without) if row.names else Interval()).columns("without")
            | percentiles(with_score).columns("with")
            | (percentiles(with_score - without) if row.names else Interval()).columns("difference")
            | {
                "p_value": row.evidence.p_value,
                "p_holm": p_holm,
                "verdict": verdict,
                "likelihood_ratio": row.evidence.likelihood_ratio,
                "log_likelihood_without": row.fits[0].log_likelihood,
                "log_likelihood_with": row.fits[1].log_likelihood,
                "draws_aliased": drawn.aliased,
                "draws_separated": drawn.unbounded,
                "draws_undefined": drawn.undefined,
            }
        )
    return pd.DataFrame(lines)


def sensitivity(rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "covariates": row.label,
            "analysis": analysis,
            "likelihood_ratio": evidence.likelihood_ratio,
            "score_coefficient": evidence.coefficient,
            "p_value": evidence.p_value,
            "agrees": evidence.significant == row.evidence.significant,
        }
        for row in rows
        for analysis, evidence in (("stratified by site", row.within_sites), ("splines", row.with_splines))
        if evidence
    )


def coefficients(rows: Sequence[Row]) -> pd.DataFrame:
    """`coefficient` is for one unit. `effect` is for `per`: its exponential where that is a hazard or odds ratio."""
    return pd.DataFrame(
        {"covariates": row.label, "model": model} | line
        for row in rows
        for model, fit in zip(("without", "with"), row.fits, strict=True)
        for line in _terms(row, fit, has_score=model == "with")
        if row.names or model == "with"
    )


def note_doubts(row: Row, table: pd.DataFrame, notes: Notes) -> None:
    """Say what a reader of the finding should know about its model. `table` is that of the coefficients."""
    terms = table[(table.covariates == row.label) & (table.model == "with") & (table.term != "intercept")]
    if len(drifting := terms.term[terms.proportional_hazards_p < ALPHA].unique()):
        notes.add(f"The hazard ratio of {examples(drifting)} seems to change with time, so read it as an average.")
    if len(unbounded := terms.term[terms.note == FATES[codes.UNBOUNDED]].unique()):
        notes.add(f"Some values of {examples(unbounded)} fix the outcome, so their effect has no finite estimate.")
    if len(aliased := terms.term[terms.note == FATES[codes.ALIASED]].unique()):
        notes.add(f"Constant, or a copy of other covariates, and so given no weight: {examples(aliased)}.")
    group, count = min(row.outcome.counts().items(), key=lambda each: each[1])
    if count < EVENTS_FOR_EACH_COEFFICIENT * len(terms):
        notes.add(f"There are only {count} {group} for {len(terms)} coefficients, so the test is approximate.")


def _terms(row: Row, fit: Fit, *, has_score: bool) -> Iterator[dict[str, Any]]:
    family = row.models.family

    def line(column: int, term: str, level: str, per: str, *, step: float = 1, factor: float = 1) -> dict[str, Any]:
        fate, error = int(fit.fates[column]), factor * fit.errors[column]
        estimate = fit.coefficients[column] if fate == codes.ESTIMATED else np.nan
        effect = astuple(wald(step * estimate, step * error))
        with np.errstate(over="ignore"):
            interval = Interval(*(np.exp(effect) if family.ratio_name else effect))
        head = {"term": term, "level": level, "per": per, "coefficient": estimate, "standard_error": error}
        return (
            head | interval.columns("effect") | {"proportional_hazards_p": fit.hazards_p[column], "note": FATES[fate]}
        )

    def score_line(column: int, name: str, contrast: str, values: Any, *, external: bool) -> dict[str, Any]:
        step, per = (
            (1.0, "unit of log probability") if np.ndim(values) == 2 else (np.std(values, ddof=1), "standard deviation")
        )
        return line(column, name, contrast, per, step=step, factor=widening(external=external))

    if family.intercept_column is not None:
        yield line(family.intercept_column, "intercept", "", "")
    labels = [(term, level) for term in row.terms for level in term.levels[1:] or [""] if len(term.levels) != 1]
    for contrast, columns in family.covariate_columns(len(labels)).items():
        for column, (term, level) in zip(columns, labels, strict=True):
            if score := row.cohort.score_named(term.name):
                yield score_line(column, term.name, contrast, row.variables[term.name], external=score.rule.external)
            elif level:
                yield line(
                    column, term.name, f"{level} ({contrast})" if contrast else level, f"against {term.levels[0]}"
                )
            else:
                step = _readable_step(row.variables[term.name].std())
                yield line(column, term.name, contrast, "unit" if step == 1 else f"{step:g} units", step=step)
    if has_score:
        yield score_line(-1, row.cohort.score.name, "", row.score, external=row.cohort.score.rule.external)


def _readable_step(deviation: float) -> float:
    """One unit, unless that is so little (a day of age) or so much that its ratio would say nothing."""
    return 1.0 if deviation == 0 or 0.05 <= deviation < 100 else 10.0 ** np.floor(np.log10(deviation))
