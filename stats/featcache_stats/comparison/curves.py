"""The charts that judge a score and its models: forest plots, ROC, calibration, net benefit and scatter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from featcache_stats.analyses.calibration import Calibration
from featcache_stats.common.arrays import Floats
from featcache_stats.common.pages import p_text
from featcache_stats.comparison.charts import DIAGONAL, Chart, ForestChart, Line, LineChart
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.digits import estimate
from featcache_stats.comparison.forecasts import Forecast
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.roc import operating_point, roc_chart, roc_line, with_band
from featcache_stats.comparison.thresholds import has_both_outcomes
from featcache_stats.comparison.wording import capitalised, score_title, term_label
from featcache_stats.metrics.discrimination import roc_curve
from featcache_stats.metrics.predictions import Horizon
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import Interval

MOST_POINTS = 2000
GROUP_SIZE = 50  # patients in a point of a calibration curve, of which there are 3 to 10


def forest(table: pd.DataFrame, rows: Sequence[NestedModels]) -> Iterator[Chart]:
    """From the table of the comparison, if any row has covariates."""
    cohort = rows[0].cohort
    lines = table[1:].to_dict("records")
    if lines:
        bases = " or ".join(table.gain_basis[1:].unique())
        yield ForestChart(
            "forest",
            f"The gain for each set of covariates ({bases}), with its 95% interval and the test of added value.",
            f"What {cohort.score_phrase} adds",
            f"Gain in {cohort.outcome.metric_name}",
            [cohort.labels.joined(row.names) for row in rows[1:]],
            [Interval(line["gain"], line["gain_low"], line["gain_high"]) for line in lines],
            {
                "Gain [95% CI]": [estimate(line, "gain", signed=True) for line in lines],
                "p": [p_text(line["p_value"]) for line in lines],
            },
        )


def ratio_forest(coefficients: pd.DataFrame, row: NestedModels) -> Iterator[Chart]:
    """The hazard or odds ratios of the row's model with the score."""
    name = row.family.ratio_name
    own = coefficients[(coefficients.covariates == row.label) & (coefficients.model == "with")]
    lines = own[own.per != ""].to_dict("records")
    if name and own[own.per != ""].effect.notna().any():
        refitted = ", refitted in this cohort" * bool(row.cohort.reference)
        yield ForestChart(
            f"{name}s",
            f"{name.capitalize()}s with 95% intervals, from one model of {len(row.outcome):,} patients{refitted}. "
            "Each p is from a two-sided Wald test.",
            f"{name.capitalize()}s for {row.cohort.subject}",
            name.capitalize(),
            [term_label(row.cohort, line) for line in lines],
            [Interval(line["effect"], line["effect_low"], line["effect_high"]) for line in lines],
            {
                "Ratio [95% CI]": ["not estimable" if line["note"] else estimate(line, "effect", 2) for line in lines],
                "p": [p_text(line["p_value"]) for line in lines],
            },
            null=1,
            logarithmic=True,
        )


def of_forecast(forecast: Forecast, thresholds: Mapping[str, float]) -> list[Chart]:
    """The charts of each kind in turn. `thresholds` are the score's, by the label of the horizon that each is for."""
    labels = forecast.labels()
    by_horizon = []
    for index, horizon in enumerate(forecast.horizons):
        if not has_both_outcomes(horizon):
            continue
        risks = [(labels[name], prediction.risks[:, index]) for name, prediction in forecast.named().items()]
        smooth = [(labels[name], found[index]) for name, found in forecast.calibrations.items()]
        by_horizon.append(
            [
                _roc(forecast, index, thresholds.get(horizon.label)),
                _calibration(forecast.outcome, horizon, risks),
                _smooth_calibration(horizon, smooth),
                _decisions(horizon, risks),
            ]
        )
    return [chart for kind in zip(*by_horizon, strict=True) for chart in kind]


def _roc(forecast: Forecast, index: int, threshold: float | None) -> Chart:
    outcome = forecast.outcome
    cohort = forecast.row.cohort
    horizon = forecast.horizons[index]
    labels = forecast.labels()
    areas = forecast.measures.set_index("measure").loc[f"AUC{horizon.at}"]
    models = ["with", "without"] if forecast.row.names else ["with"]
    lines = []
    for model, (name, prediction) in zip(models, forecast.named().items(), strict=False):
        # A fold has so few patients that the mean of the folds' curves would show points which no threshold reaches.
        curve = roc_curve(
            horizon.happened, outcome.ranking_at(prediction, index), horizon.weights, outcome.strata_codes
        )
        lines.append(Line(*curve, labels[name], value=estimate(areas, model)))
    if cohort.score.rule.directed:
        lines += _score_lines(cohort, outcome, horizon, forecast.evaluator, threshold)
    made = "cross-validated; their curves pool the folds, and their AUCs compare patients within each fold"
    if cohort.reference:
        made = "the development cohort’s, unchanged"
    caption = f"ROC curves{horizon.at} in {len(outcome):,} patients. The models are {made}."
    return roc_chart(f"ROC{horizon.at}", f"ROC{horizon.at}", lines, caption)


def _score_lines(
    cohort: Cohort, outcome: Outcome, horizon: Horizon, evaluator: Evaluator, threshold: float | None
) -> Iterator[Line]:
    ranked = horizon.happened, cohort.score.of(outcome), horizon.weights
    judged = cohort.own_outcome.among(outcome.patients), evaluator, cohort.score.rule.widening
    yield with_band(roc_line(f"{cohort.score_label} alone", *ranked, *judged), *ranked, *judged)
    if threshold is not None:
        yield operating_point(*ranked, threshold)


def rocs_of_score(cohort: Cohort, evaluator: Evaluator, thresholds: Mapping[str, float]) -> Iterator[Chart]:
    """The score's own curves, for an external cohort to which the development cohort's main models do not apply."""
    outcome = cohort.outcome
    for horizon in outcome.horizons(evaluator.axis) if cohort.score.rule.directed else ():
        if has_both_outcomes(horizon):
            lines = list(_score_lines(cohort, outcome, horizon, evaluator, thresholds.get(horizon.label)))
            caption = f"The score’s ROC curve{horizon.at} in {len(outcome):,} patients."
            yield roc_chart(f"ROC{horizon.at}", f"ROC{horizon.at}", lines, caption)


def of_score(cohort: Cohort, evaluator: Evaluator) -> Iterator[Chart]:
    """Charts of the score itself, for the outcomes that have no event and so no curves above."""
    outcome = cohort.own_outcome
    values = cohort.score.of(outcome)
    if classes := outcome.one_against_rest():
        judged = np.ones(len(outcome)), outcome, evaluator, cohort.score.rule.widening
        lines = [
            roc_line(cohort.labels.outcome_level(name), members, column, *judged)
            for (name, members), column in zip(classes.items(), values.T, strict=True)
        ]
        yield roc_chart("ROC", "ROC", lines, "ROC curves of the score, for each class against the rest.")
    if (observed := outcome.predicted_quantity) is not None:
        step = -(-len(outcome) // MOST_POINTS)
        equal = np.array([observed.min(), observed.max()])
        lines = [Line(values[::step], observed[::step], style="points"), Line(equal, equal, style="guide")]
        caption = "The observed value against the score; on the dotted line they are equal."
        caption += "" if step == 1 else f" One patient in {step} is drawn."
        margin = 0.05 * np.ptp(values)
        limits = (values.min() - margin, values.max() + margin)
        title = capitalised(cohort.subject)
        yield LineChart("scatter", caption, title, capitalised(score_title(cohort)), "Observed", lines, limits)


def _calibration(outcome: Outcome, horizon: Horizon, risks: Sequence[tuple[str, Floats]]) -> Chart:
    lines = []
    for name, risk in risks:
        edges = np.quantile(risk, np.linspace(0, 1, np.clip(len(risk) // GROUP_SIZE, 3, 10) + 1)[1:-1])
        group = np.searchsorted(edges, risk)
        members = [group == index for index in np.unique(group)]
        predicted = np.array([risk[rows].mean() for rows in members])
        observed, low, high = np.transpose([astuple(outcome.take(rows).observed_risk(horizon)) for rows in members])
        lines.append(Line(predicted, observed, name, "joined points", (low, high)))
    return _against_diagonal(
        f"Calibration{horizon.at}",
        f"Calibration{horizon.at}: patients grouped by predicted risk, with 95% intervals.",
        lines,
    )


def _smooth_calibration(horizon: Horizon, calibrations: Sequence[tuple[str, Calibration]]) -> Chart:
    lines = []
    for name, smooth in calibrations:
        predicted, observed, low, high = smooth.curve.to_numpy().T
        lines.append(Line(predicted, observed, name, band=(low, high), value=f"{smooth.ici:.3f}"))
    caption = (
        f"Calibration{horizon.at}: a spline of the outcome on the risk, with a 95% band. The legend gives each ICI."
    )
    return _against_diagonal(f"Smooth calibration{horizon.at}", caption, lines)


def _against_diagonal(title: str, caption: str, lines: list[Line]) -> Chart:
    highest = max(np.nanmax([line.x, line.y, *(line.bars or line.band or ())]) for line in lines)
    top = min(1.01, 1.1 * max(0.05, highest))
    caption += " On the diagonal, the risk is right."
    limits = (0, top), (-0.01 * top, top)
    return LineChart(title, caption, title, "Predicted risk", "Observed risk", [DIAGONAL, *lines], *limits)


def _decisions(horizon: Horizon, risks: Sequence[tuple[str, Floats]]) -> Chart:
    share = horizon.share
    thresholds = np.linspace(0.005, min(0.98, max(0.3, 3 * share)), 100)
    lines = [Line(thresholds, horizon.net_benefit(risk, thresholds), name) for name, risk in risks]
    everyone = horizon.net_benefit(np.ones(len(horizon.happened)), thresholds)
    lines.append(Line(thresholds, everyone, "act on everyone", "dashed"))
    lines.append(Line(np.array([0.0, 1]), np.zeros(2), "act on nobody", "axis"))
    return LineChart(
        f"decision curves{horizon.at}",
        f"Decision curves{horizon.at}. At any threshold, the highest curve leads to the best decisions.",
        f"Decision curves{horizon.at}",
        "Threshold of risk",
        "Net benefit",
        lines,
        (0, thresholds[-1]),
        (-0.15 * share, 1.1 * share),
    )
