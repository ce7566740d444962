"""Tables made from the rows' models: the comparison itself, the sensitivity analyses and the coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from featcache_stats.common.errors import examples
from featcache_stats.comparison.nested import NestedModels, main_row
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.verdict import Gain, holm_adjusted, verdicts
from featcache_stats.models.added_value import wald
from featcache_stats.models.bootstrap import Refits
from featcache_stats.models.codes import ALIASED, ESTIMATED, UNBOUNDED
from featcache_stats.models.family import EVENTS_FOR_EACH_COEFFICIENT, Fit
from featcache_stats.resampling import ALPHA, Interval, percentiles

GLOBAL = "GLOBAL"
STATUS_NOTES = {
    ESTIMATED: "",
    ALIASED: "constant, or a copy of other columns",
    UNBOUNDED: "no finite estimate (separation)",
}


def comparison(rows: Sequence[NestedModels], refits: Sequence[Refits], gains: Sequence[Gain]) -> pd.DataFrame:
    lines = []
    columns = zip(rows, refits, gains, holm_adjusted(rows), verdicts(rows, gains), strict=True)
    for row, drawn, gain, p_holm, verdict in columns:
        without = drawn.out_of_bag[0]
        with_score = drawn.out_of_bag[-1]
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
            | gain.gain.columns("gain")
            | {"model_without": gain.without, "model_with": gain.with_score, "gain_basis": gain.basis}
            | {"main": row is main_row(rows)}
        )
    return pd.DataFrame(lines)


def sensitivity(rows: Sequence[NestedModels]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "covariates": row.label,
            "analysis": check.name,
            "likelihood_ratio": evidence.likelihood_ratio,
            "score_coefficient": evidence.coefficient,
            "p_value": evidence.p_value,
            "agrees": evidence.significant == row.evidence.significant,
        }
        for row in rows
        for check, evidence in row.checks.items()
    )


def coefficients(rows: Sequence[NestedModels]) -> pd.DataFrame:
    """`coefficient` is for one unit. `effect` is for `per`: its exponential where that is a hazard or odds ratio."""
    return pd.DataFrame(
        {"covariates": row.label, "model": model} | line
        for row in rows
        for model, fit in zip(("without", "with"), row.fits, strict=True)
        if row.names or model == "with"
        for line in _terms(row, fit, has_score=model == "with")
    )


def proportional_hazards(rows: Sequence[NestedModels]) -> pd.DataFrame:
    """For each model with the score, a test of each term and one of them all. Empty for models without hazards."""
    parts = []
    for row in rows:
        widths = [term.columns(row.variables[term.name]).shape[1] for term in row.terms]
        columns = list(range(sum(widths) + 1))
        groups = [*(part.tolist() for part in np.split(np.array(columns), np.cumsum(widths, dtype=int))), columns]
        if (tests := row.family.proportional_hazards(row.with_score, groups)) is not None:
            terms = pd.DataFrame({"covariates": row.label, "term": [*row.names, row.cohort.score.name, GLOBAL]})
            parts.append(terms.join(tests))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def note_doubts(rows: Sequence[NestedModels], table: pd.DataFrame, hazards: pd.DataFrame, notes: Notes) -> None:
    """Say what a reader should know about the models, from their coefficients' `table` and tests of `hazards`."""
    main = main_row(rows)
    terms = table[(table.model == "with") & (table.term != "intercept")]
    if len(hazards):
        tests = hazards[hazards.covariates == main.label]
        drifting = tests.term[:-1][tests.p_value[:-1] < ALPHA].tolist()
        if drifting or tests.p_value.iloc[-1] < ALPHA:
            which = " and of ".join(map(main.cohort.labels.phrase, drifting)) or "some covariate"
            notes.add(f"The hazard ratio of {which} seems to change with time, so read it as an average.")
    labels = main.cohort.labels

    def noted(status: int) -> list[str]:
        return [
            labels.column(line["term"]) + (f" = {labels.level(line['term'], line['level'])}" if line["level"] else "")
            for line in terms[terms.note == STATUS_NOTES[status]].to_dict("records")
        ]

    if unbounded := dict.fromkeys(noted(UNBOUNDED)):
        notes.add(f"Some values fix the outcome, so their effect has no finite estimate: {examples(unbounded)}.")
    aliased = noted(ALIASED)
    aliased += [
        f"{labels.column(term.name)} = {labels.level(term.name, term.levels[0])}"
        for row in rows
        for term in row.terms
        if len(term.levels) == 1
    ]
    if aliased:
        named = examples(dict.fromkeys(aliased), len(aliased))
        notes.add(f"Constant, or a copy of other covariates or of the strata, and so given no weight: {named}.")
    count = int((terms.covariates == main.label).sum())
    if main.family.events < EVENTS_FOR_EACH_COEFFICIENT * count:
        factor = main.family.small_sample_factor(main.fits[1], main.covariates.shape[1])
        effect = "the test is approximate"
        if factor < 1:
            effect = f"the test counts only {factor:.0%} of the likelihood ratio" if factor else "nothing is claimed"
        notes.add(
            f"There are only {main.family.events:,.0f} events, or patients outside the largest class, for {count} "
            f"coefficients, so {effect}."
        )


def _terms(row: NestedModels, fit: Fit, *, has_score: bool) -> Iterator[dict[str, Any]]:
    family = row.family
    alone = [[column] for column in range(len(fit.coefficients))]
    hazards = family.proportional_hazards(row.with_score, alone) if has_score else None

    def line(column: int, term: str, level: str, per: str, *, step: float = 1, factor: float = 1) -> dict[str, Any]:
        status = int(fit.status[column])
        error = factor * fit.errors[column]
        estimate = fit.coefficients[column] if status == ESTIMATED else np.nan
        effect = astuple(wald(step * estimate, step * error, fit.degrees_of_freedom))
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            interval = Interval(*(np.exp(effect) if family.ratio_name else effect))
            p_value = 2 * stdtr(fit.degrees_of_freedom, -abs(estimate / error))
        return (
            {"term": term, "level": level, "per": per, "coefficient": estimate, "standard_error": error}
            | interval.columns("effect")
            | {"proportional_hazards_p": np.nan if hazards is None else hazards.p_value.iloc[column]}
            | {"note": STATUS_NOTES[status], "p_value": p_value}
        )

    def score_line(column: int, name: str, contrast: str, values: Any, *, log_odds: bool, factor: float) -> Any:
        if np.ndim(values) == 2:
            return line(column, name, contrast, "unit of log probability", factor=factor)
        per = "standard deviation of log odds" if log_odds else "standard deviation"
        return line(column, name, contrast, per, step=np.std(values, ddof=1), factor=factor)

    if family.intercept_column is not None:
        yield line(family.intercept_column, "intercept", "", "")
    labels = [(term, level) for term in row.terms for level in term.levels[1:] or [""] if len(term.levels) != 1]
    for contrast, columns in family.covariate_columns(len(labels)).items():
        for column, (term, level) in zip(columns, labels, strict=True):
            values = row.variables[term.name]
            if score := row.cohort.score_named(term.name):
                inputs = term.columns(values)[:, 0]
                factor = score.rule.widening
                yield score_line(column, term.name, contrast, inputs, log_odds=term.log_odds, factor=factor)
            elif level:
                shown = f"{level} ({contrast})" if contrast else level
                yield line(column, term.name, shown, f"against {term.levels[0]}")
            else:
                step = _readable_step(values.std())
                yield line(column, term.name, contrast, "unit" if step == 1 else f"{step:g} units", step=step)
    if has_score:
        tested = row.cohort.score
        yield score_line(-1, tested.name, "", row.score, log_odds=tested.log_odds, factor=tested.rule.widening)


def _readable_step(deviation: float) -> float:
    """One unit, unless that is so little (a day of age) or so much that its ratio would say nothing."""
    return 1.0 if deviation == 0 or 0.05 <= deviation < 100 else 10.0 ** np.floor(np.log10(deviation))
