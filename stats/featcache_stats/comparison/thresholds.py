"""The threshold from which a patient is called positive, and the tables and chart of the score as a test."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featcache_stats.analyses.operating_points import Target, at_target, at_threshold, precision_recall
from featcache_stats.common.errors import UsageError
from featcache_stats.comparison.charts import Chart, Line, LineChart
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.digits import short
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.wording import capitalised
from featcache_stats.metrics.predictions import Horizon
from featcache_stats.options import AnalysisOptions

MOST_POINTS = 2000  # of a curve


@dataclass(frozen=True)
class Threshold:
    """The score from which a patient is called positive."""

    value: float
    origin: str
    target: Target | None = None  # that it was picked for, here or in the development cohort
    picked_here: bool = False


def threshold_of(cohort: Cohort, settings: AnalysisOptions, evaluator: Evaluator, notes: Notes) -> Threshold | None:
    """It comes from the tested outcomes only when the user asks for a sensitivity or specificity."""
    score = cohort.score
    reference = cohort.reference
    horizon = horizon_of(cohort, evaluator)
    target = _target(settings)
    if settings.threshold is not None and not (cohort.outcome.takes_threshold and score.rule.directed):
        raise UsageError("--threshold goes with a binary outcome and a score of that outcome")
    if horizon is None:
        if target:
            raise UsageError(f"--{target.measure} goes with a score of this outcome, which is binary or has a horizon")
        return None
    if settings.threshold is not None and score.threshold is not None:
        return Threshold(score.threshold, "as given")
    if reference and target and target != reference.target:
        raise UsageError(
            f"--{target.measure} would pick a threshold in the external cohort, which then tests nothing; give it to "
            "the development cohort's comparison, and --reference locks that threshold"
        )
    if reference and reference.threshold is not None:
        return Threshold(reference.threshold, "the development cohort's threshold", reference.target)
    if target:
        scores = score.of(cohort.outcome)
        value = at_target(horizon.happened, scores, target, weights=horizon.weights, draws=1).threshold
        origin = f"picked here for a {target.measure} of {target.value:g}{horizon.at}"
        notes.add(
            f"The threshold of {short(value)} was {origin}, in these same patients, so its figures are optimistic; "
            "--reference locks it for another cohort."
        )
        return Threshold(value, origin, target, picked_here=True)
    if not cohort.outcome.takes_threshold:
        return None
    if score.threshold is not None:
        return Threshold(score.threshold, "the share of positives in training")
    return Threshold(0.5, "the default for a probability") if score.is_probability else None


def tables(cohort: Cohort, threshold: Threshold | None, evaluator: Evaluator) -> dict[str, pd.DataFrame]:
    """`operating_point` and `confusion`, as far as the outcome and the score allow."""
    outcome = cohort.outcome
    score = cohort.score
    scores = score.of(outcome)
    if classes := outcome.one_against_rest():
        called = outcome.as_prediction(scores, is_probability=True, shares=score.shares).called
        counts = {f"called_{name}": called == index for index, name in enumerate(classes)}
        lines = [
            {"observed": name} | {column: int((members & flags).sum()) for column, flags in counts.items()}
            for name, members in classes.items()
        ]
        return {"confusion": pd.DataFrame(lines)}
    horizon = horizon_of(cohort, evaluator)
    if threshold is None or horizon is None:
        return {}
    widening = score.rule.widening
    if threshold.picked_here and threshold.target:
        point = at_target(
            horizon.happened,
            scores,
            threshold.target,
            weights=horizon.weights,
            widening=widening,
            draws=evaluator.draws,
            seed=evaluator.seed,
        )
    else:
        point = at_threshold(horizon.happened, scores, threshold.value, weights=horizon.weights, widening=widening)
    measures = point.measures.assign(horizon=horizon.label) if horizon.label else point.measures
    return {"operating_point": measures, "confusion": point.confusion}


def charts(cohort: Cohort, evaluator: Evaluator) -> Iterator[Chart]:
    if (horizon := horizon_of(cohort, evaluator)) is None:
        return
    found = precision_recall(horizon.happened, cohort.score.of(cohort.outcome), weights=horizon.weights)
    curve = found.curve[:: -(-len(found.curve) // MOST_POINTS)]
    # Each precision holds down to the next recall, so the area under the steps is the average precision.
    recall = np.repeat(np.r_[curve.recall, 0], 2)[1:-1]
    precision = np.repeat(curve.precision.to_numpy(), 2)
    lines = [
        Line(np.array([0.0, 1]), np.full(2, found.prevalence), style="guide"),
        Line(recall, precision, capitalised(cohort.score_label), value=f"{found.average_precision:.3f}"),
    ]
    caption = "The score as it stands. The legend gives the average precision, and the dotted line is chance."
    title = f"Precision-recall{horizon.at}"
    yield LineChart(title, caption, title, "Recall (sensitivity)", "Precision (PPV)", lines, (0, 1.01), (0, 1.01))


def _target(settings: AnalysisOptions) -> Target | None:
    if settings.sensitivity is not None:
        return Target("sensitivity", settings.sensitivity)
    return None if settings.specificity is None else Target("specificity", settings.specificity)


def has_both_outcomes(horizon: Horizon) -> bool:
    """Whether some patients have had the event by then, and some are known not to have had it."""
    return bool(0 < horizon.happened.sum() < np.count_nonzero(horizon.weights))


def horizon_of(cohort: Cohort, evaluator: Evaluator) -> Horizon | None:
    """When the score is judged as a test: at the last horizon by which some have had the event and some have not."""
    horizons = cohort.outcome.horizons(evaluator.axis) if cohort.score.rule.directed else []
    return next(filter(has_both_outcomes, reversed(horizons)), None)
