"""How good the score is as it stands: alone, and against the other scores."""

import pandas as pd

from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.orientation import Score
from featcache_stats.comparison.thresholds import Threshold
from featcache_stats.models.added_value import widening
from featcache_stats.outcomes import Outcome
from featcache_stats.ranking import rank_scores


def of_score(cohort: Cohort, threshold: Threshold | None, evaluator: Evaluator) -> pd.DataFrame:
    """The first line is the figure to quote for the score, the one that fit-mil gives for the same patients."""
    score = cohort.score
    if not score.rule.directed:
        return pd.DataFrame()
    outcome = cohort.own_outcome
    prediction = outcome.as_prediction(
        score.of(outcome),
        is_probability=score.is_probability,
        threshold=threshold.value if threshold else None,
        shares=score.shares,
    )
    table = evaluator.alone(outcome, prediction, score.rule.widening)
    if cohort.strata is None:
        return table
    within = evaluator.alone(cohort.outcome, prediction, score.rule.widening)[:1]
    return pd.concat([table, within.assign(measure=f"{outcome.metric_name} within strata")], ignore_index=True)


def between_scores(cohort: Cohort, evaluator: Evaluator, notes: Notes) -> pd.DataFrame:
    """The score under test against each other one, on the patients who have both."""
    lines = []
    for other in cohort.scores[:-1]:
        outcome = cohort.own_outcome.among(other.values.index)
        if min(outcome.counts().values()) < 2:
            notes.add(f"Too few patients have both {other.name} and {cohort.score.name} to set one against the other.")
            continue
        first, second = (_facing(score, outcome) for score in (cohort.score, other))
        if first is None or second is None:
            continue
        values = {"first": first.of(outcome), "second": second.of(outcome)}
        external = first.rule.external and second.rule.external
        ranked = rank_scores(
            outcome, values, against="second", external=external, draws=evaluator.draws, seed=evaluator.seed
        ).set_index("score")
        line = {"first": first.name, "second": second.name, "n": len(outcome)}
        line |= {f"{place}_value": ranked.value[place] for place in values}
        line |= ranked.filter(like="difference").loc["first"].to_dict()
        lines.append(line | outcome.paired_test(values["first"], values["second"], widening(external=external)))
    return pd.DataFrame(lines)


def _facing(score: Score, outcome: Outcome) -> Score | None:
    """A score of another outcome, turned to rise with this one; None where a rank is not enough."""
    if score.rule.directed:
        return score
    if not outcome.by_rank:
        return None
    return score.reversed() if outcome.metric(score.of(outcome)) < outcome.chance else score
