"""From each row's tests to its verdict, and from its models to the figure that it is quoted by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from featcache_stats.comparison.nested import NestedModels, main_row
from featcache_stats.models.added_value import holm
from featcache_stats.models.bootstrap import Refits
from featcache_stats.resampling import ALPHA, Interval

Verdict = Literal["adds", "qualified", "not shown"]


@dataclass(frozen=True)
class Gain:
    """A row's metric without and with the score. A row without covariates has only the latter."""

    without: float
    with_score: float
    gain: Interval
    basis: Literal["optimism-corrected", "as it stands", "locked"]

    @classmethod
    def of(cls, row: NestedModels, refits: Refits) -> "Gain":
        if row.is_score_as_it_stands:
            return cls(np.nan, float(refits.apparent[0]), Interval(), "as it stands")
        if not row.names:
            return cls(np.nan, refits.corrected([1], 1).value, Interval(), "optimism-corrected")
        without, with_score = (refits.corrected(contrast, 1).value for contrast in ([1, 0], [0, 1]))
        return cls(without, with_score, refits.corrected([-1, 1], row.cohort.score.rule.widening), "optimism-corrected")


def holm_adjusted(rows: Sequence[NestedModels]) -> list[float]:
    return holm([row.evidence.p_value for row in rows])


def verdicts(rows: Sequence[NestedModels], gains: Sequence[Gain | None]) -> list[Verdict]:
    """The main row is one hypothesis, fixed before any fit, so its own p-value decides. The others need Holm's."""
    main = main_row(rows)
    return [
        _verdict(row, row.evidence.p_value if row is main else adjusted, gain)
        for row, adjusted, gain in zip(rows, holm_adjusted(rows), gains, strict=True)
    ]


def fails_when_locked(row: NestedModels, gain: Gain | None) -> bool:
    """In an external cohort a refit can find what the development cohort's score and models do not deliver."""
    if gain is None or row.cohort.reference is None:
        return False
    outcome = row.outcome
    score = row.cohort.score
    if score.rule.directed and outcome.by_rank and outcome.metric(score.of(outcome)) <= outcome.chance:
        return True
    return gain.basis == "locked" and (gain.with_score <= outcome.chance or gain.gain.value <= 0)


def _verdict(row: NestedModels, p_value: float, gain: Gain | None) -> Verdict:
    if not (p_value < ALPHA and row.evidence.as_claimed):
        return "not shown"
    holds = all(evidence.significant for evidence in row.checks.values())
    return "adds" if holds and not fails_when_locked(row, gain) else "qualified"
