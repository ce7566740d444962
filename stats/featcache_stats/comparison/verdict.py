"""From the rows' tests to a verdict on each, and the finding in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from statsmodels.stats.multitest import multipletests

from featcache_stats.api import Verdict
from featcache_stats.common.pages import decimal, p_text
from featcache_stats.comparison.rows import Row, main_row
from featcache_stats.models.added_value import ALPHA, Evidence, Z, widening

# Each sensitivity analysis: how a sentence names it, and what the score may reflect if it fails there.
SITES = ("when patients are compared only within their site", "differences between sites")
SPLINES = ("when numeric covariates may have curved effects", "a curved effect of a covariate")


def holm(rows: Sequence[Row]) -> list[float]:
    return multipletests([row.evidence.p_value for row in rows], method="holm")[1].tolist()


def verdicts(rows: Sequence[Row]) -> list[Verdict]:
    """The main row is one hypothesis, fixed before any fit, so its own p-value decides. The others need Holm's."""
    main = main_row(rows)
    return [_verdict(row, row.evidence.p_value if row is main else p) for row, p in zip(rows, holm(rows), strict=True)]


def _verdict(row: Row, p_value: float) -> Verdict:
    if not (p_value < ALPHA and row.evidence.as_claimed):
        return "not shown"
    return "adds" if all(each.significant for each in _sensitivity(row).values()) else "qualified"


def question(row: Row) -> str:
    return f"Does {_score(row)} {'add to' if row.names else 'predict'} {_covariates(row) or row.outcome.subject}?"


def finding(row: Row, numbers: Mapping[str, Any]) -> str:
    """`numbers` is the row as it stands in comparison.csv."""
    outcome, score = row.outcome, _score(row)
    subject = score[0].upper() + score[1:]
    claim = f"adds to {_covariates(row)} in predicting" if row.names else "predicts"
    claim += f" {outcome.subject}"
    figures = f"({_metric(row, numbers)}; {p_text(row.evidence.p_value, 'p')}; {len(outcome):,} patients)"
    checks = _sensitivity(row)
    told = {name: f"{name[0]} ({p_text(each.p_value, 'p')})" for name, each in checks.items()}
    held = " and ".join(told[name] for name, each in checks.items() if each.significant)
    failed = [name for name, each in checks.items() if not each.significant]

    if numbers["verdict"] == "adds":
        unchecked = "" if SITES in checks else " Differences between sites could not be checked."
        return f"{subject} {claim} {figures}." + (f" This holds {held}." if held else "") + unchecked
    if numbers["verdict"] == "qualified":
        reasons, where = " or ".join(why for _, why in failed), " or ".join(map(told.__getitem__, failed))
        return f"{subject} may only reflect {reasons}: it passes the main test {figures}, but not {where}."
    sentence = f"There is no evidence at the 5% level that {score} {claim} {figures}."
    if not row.evidence.as_claimed and row.evidence.likelihood_ratio > (Z * widening(external=False)) ** 2:
        return f"{sentence} It runs backwards: check that higher scores stand for a higher risk or outcome."
    if held:
        return f"{sentence} It does pass {held}, so the matter is open."
    return sentence


def validation(row: Row, table: Sequence[Mapping[str, Any]]) -> str:
    """A sentence on the development cohort's models of the row, if the `table` of their measures has them."""
    for line in table:
        if line["covariates"] == row.label and line["measure"] == row.outcome.metric_name:
            return f" Applied unchanged, the development cohort's model gives {_metric(row, line)}."
    return ""


def _metric(row: Row, numbers: Mapping[str, Any]) -> str:
    name, without, with_score = row.outcome.metric_name, decimal(numbers["without"]), decimal(numbers["with"])
    return f"{name} {without} without the score and {with_score} with it" if row.names else f"{name} {with_score}"


def _score(row: Row) -> str:
    name = row.cohort.score.name
    return "the score" if name == "score" else f"the score “{name}”"


def _covariates(row: Row) -> str:
    return " and ".join(filter(None, [", ".join(row.names[:-1]), *row.names[-1:]]))


def _sensitivity(row: Row) -> dict[tuple[str, str], Evidence]:
    return {name: each for name, each in ((SITES, row.within_sites), (SPLINES, row.with_splines)) if each}
