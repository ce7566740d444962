"""From the rows' tests to a verdict on each, and the finding in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from statsmodels.stats.multitest import multipletests

from featcache_stats.api import Verdict
from featcache_stats.comparison.rows import Row
from featcache_stats.models.added_value import ALPHA, Evidence, Z
from featcache_stats.pages import decimal, p_text

# Each sensitivity analysis: how a sentence names it, and what the score may reflect if it fails there.
SITES = ("when patients are compared only within their site", "differences between sites")
SPLINES = ("when numeric covariates may have curved effects", "such a curve")


def holm(rows: Sequence[Row]) -> list[float]:
    return multipletests([row.evidence.p_value for row in rows], method="holm")[1].tolist()


def verdict(row: Row, p_holm: float) -> Verdict:
    if not (p_holm < ALPHA and row.evidence.as_claimed):
        return "not shown"
    return "adds" if all(each.significant for each in _sensitivity(row).values()) else "qualified"


def finding(row: Row, numbers: Mapping[str, Any], *, adjusted: bool) -> str:
    """`numbers` is the row as it stands in comparison.csv."""
    outcome, score = row.outcome, row.cohort.score.name
    subject = "The score" if score == "score" else f'The score "{score}"'
    covariates = " and ".join(filter(None, [", ".join(row.names[:-1]), *row.names[-1:]]))
    claim = f"adds to {covariates} in predicting {outcome.subject}" if row.names else f"predicts {outcome.subject}"
    metric = f"{outcome.metric_name} {decimal(numbers['with'])}"
    if row.names:
        metric = (
            f"{outcome.metric_name} {decimal(numbers['without'])} without it and {decimal(numbers['with'])} with it"
        )
    p = p_text(numbers["p_holm"], "adjusted p" if adjusted else "p")
    figures = f"({metric}; {p}; {len(outcome):,} patients)"

    def told(significant: bool) -> list[tuple[str, str]]:
        checks = _sensitivity(row).items()
        return [
            (f"{when} ({p_text(each.p_value, 'p')})", why)
            for (when, why), each in checks
            if each.significant == significant
        ]

    if numbers["verdict"] == "adds":
        held = " and ".join(when for when, _ in told(True))
        return f"{subject} {claim} {figures}." + (f" This holds {held}." if held else "")
    if numbers["verdict"] == "qualified":
        failed, reasons = (" or ".join(each) for each in zip(*told(False), strict=True))
        return f"{subject} may only reflect {reasons}: it passes the main test {figures}, but not {failed}."
    sentence = f"There is no evidence at the 5% level that t{subject[1:]} {claim} {figures}."
    if not row.evidence.as_claimed and row.evidence.likelihood_ratio > Z**2:
        return f"{sentence} It runs backwards: check that higher scores stand for a higher risk or outcome."
    if not row.evidence.significant and told(True):
        return f"{sentence} It does pass {' and '.join(when for when, _ in told(True))}, so the matter is open."
    return sentence


def _sensitivity(row: Row) -> dict[tuple[str, str], Evidence]:
    return {name: each for name, each in ((SITES, row.within_sites), (SPLINES, row.with_splines)) if each}
