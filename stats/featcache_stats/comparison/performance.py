"""How good the score is as it stands: alone, and against the other scores."""

from dataclasses import replace
from typing import Any

import pandas as pd

from featcache_stats.common.errors import UsageError
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.judges import Judge
from featcache_stats.comparison.measures import Measurer
from featcache_stats.comparison.orientation import REVERSED, Score
from featcache_stats.comparison.reference import Reference
from featcache_stats.models.added_value import widening
from featcache_stats.ranking import rank_scores


def threshold_of(
    judge: Judge[Any], score: Score, typed: float | None, reference: Reference | None
) -> tuple[float, str] | None:
    """The score from which a patient is called positive, and where it comes from: never from the tested outcomes."""
    if not (judge.takes_threshold and score.rule.directed):
        if typed is not None:
            raise UsageError("--threshold goes with a binary outcome and a score of that outcome")
        return None
    choices = (
        (None if typed is None else score.threshold, "as given"),
        (reference.threshold if reference else None, "the development cohort's threshold"),
        (score.threshold, "the share of positives in training"),
        (0.5 if score.is_probability else None, "the default for a probability"),
    )
    return next(((value, origin) for value, origin in choices if value is not None), None)


def of_score(cohort: Cohort, threshold: float | None, measurer: Measurer) -> pd.DataFrame:
    outcome, score = cohort.outcome, cohort.score
    if not score.rule.directed:
        return pd.DataFrame()
    prediction = measurer.judge(outcome).as_it_stands(score, threshold)
    return measurer.alone(outcome, prediction, widening(external=score.rule.external))


def between_scores(cohort: Cohort, measurer: Measurer) -> pd.DataFrame:
    """The score under test against each other one, on the patients who have both."""
    lines = []
    for other in cohort.scores[:-1]:
        outcome = cohort.outcome.among(other.values.index)
        judge = measurer.judge(outcome)
        pair = [_facing(each, judge) for each in (cohort.score, other)]
        if min(outcome.counts().values()) < 2 or pair[0] is None or pair[1] is None:
            continue
        first, second = pair[0].of(outcome), pair[1].of(outcome)
        external = cohort.score.rule.external and other.rule.external
        ranked = rank_scores(
            outcome,
            {"first": first, "second": second},
            against="second",
            external=external,
            draws=measurer.draws,
            seed=measurer.seed,
        ).set_index("score")
        line = {"first": pair[0].name, "second": pair[1].name, "n": len(outcome)}
        line |= {f"{each}_value": ranked.value[each] for each in ("first", "second")}
        line |= ranked.filter(like="difference").loc["first"].to_dict()
        lines.append(line | judge.paired_test(first, second, widening(external=external)))
    return pd.DataFrame(lines)


def _facing(score: Score, judge: Judge[Any]) -> Score | None:
    """A score of another outcome, turned to rise with this one; None where a rank is not enough."""
    if score.rule.directed:
        return score
    if not judge.by_rank:
        return None
    backwards = judge.outcome.metric(score.of(judge.outcome)) < 0.5
    return replace(score, name=score.name + REVERSED, values=-score.values) if backwards else score
