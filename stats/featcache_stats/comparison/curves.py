"""The charts that judge a score and its models: the forest plot, ROC, calibration, net benefit and scatter."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple

import numpy as np
import pandas as pd

from featcache_stats.analyses.calibration import Calibration
from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.comparison.charts import Chart, ForestChart, Line, LineChart
from featcache_stats.comparison.forecasts import Forecast
from featcache_stats.comparison.orientation import Score
from featcache_stats.metrics.discrimination import auc, roc_curve
from featcache_stats.metrics.predictions import Horizon
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import Interval

MOST_POINTS = 2000
GROUP_SIZE = 50  # patients in a point of a calibration curve, of which there are 3 to 10
DIAGONAL = Line(np.array([0.0, 1]), np.array([0.0, 1]), style="guide")


def forest(table: pd.DataFrame, metric: str) -> Iterator[Chart]:
    """From the table of the comparison, if any row has covariates."""
    rows = table[1:]
    if len(rows):
        gains = [Interval(*values) for values in rows[["gain", "gain_low", "gain_high"]].to_numpy()]
        caption = f"The gain for each covariate set ({' or '.join(rows.gain_basis.unique())}), with its 95% interval."
        yield ForestChart("forest", caption, f"Gain in {metric} from adding the score", list(rows.covariates), gains)


def of_forecast(forecast: Forecast) -> Iterator[Chart]:
    outcome = forecast.outcome
    cohort = forecast.row.cohort
    named = forecast.named()
    for index, horizon in enumerate(forecast.horizons):
        if not 0 < horizon.happened.sum() < np.count_nonzero(horizon.weights):
            continue
        rankings = {
            name: (outcome.ranking_at(prediction, index), outcome.ranked_within(prediction))
            for name, prediction in named.items()
        }
        if cohort.score.rule.directed:
            own = cohort.own_outcome.among(outcome.patients)
            rankings[f"{cohort.score.name}, as it stands"] = cohort.score.of(outcome), own
        lines = [
            _roc_line(name, horizon.happened, scores, horizon.weights, within)
            for name, (scores, within) in rankings.items()
        ]
        yield _roc(f"ROC{horizon.at}", lines, "Higher is better; the diagonal is chance.")
        risks = {name: prediction.risks[:, index] for name, prediction in named.items()}
        yield _calibration(outcome, horizon, risks)
        yield _smooth_calibration(horizon, {name: found[index] for name, found in forecast.calibrations.items()})
        yield _decisions(horizon, risks)


def of_score(outcome: Outcome, score: Score) -> Iterator[Chart]:
    """Charts of the score itself, for the outcomes that have no event and so no curves above."""
    values = score.of(outcome)
    if classes := outcome.one_against_rest():
        lines = [
            _roc_line(name, members, column, np.ones(len(outcome)), outcome)
            for (name, members), column in zip(classes.items(), values.T, strict=True)
        ]
        yield _roc("ROC", lines, f"{score.name}, for each class against the rest.")
    if (observed := outcome.predicted_quantity) is not None:
        step = -(-len(outcome) // MOST_POINTS)
        equal = np.array([observed.min(), observed.max()])
        lines = [Line(values[::step], observed[::step], style="points"), Line(equal, equal, style="guide")]
        caption = "The observed value against the score; on the dotted line they are equal."
        caption += "" if step == 1 else f" One patient in {step} is drawn."
        margin = 0.05 * np.ptp(values)
        limits = (values.min() - margin, values.max() + margin)
        yield LineChart("scatter", caption, outcome.name, score.name, "Observed", lines, limits)


def _roc_line(name: str, positive: Flags, scores: Floats, weights: Floats, within: Outcome) -> Line:
    area = auc(positive, scores, weights[None], within.strata_codes)[0]
    return Line(*roc_curve(positive, scores, weights, within.strata_codes), name, value=f"{area:.3f}")


def _roc(title: str, lines: list[Line], caption: str) -> Chart:
    caption += " The legend gives each AUC."
    return LineChart(title, caption, title, "1 − specificity", "Sensitivity", [DIAGONAL, *lines], (-0.01, 1), (0, 1.01))


def _calibration(outcome: Outcome, horizon: Horizon, risks: Mapping[str, Floats]) -> Chart:
    lines = []
    for name, risk in risks.items():
        edges = np.quantile(risk, np.linspace(0, 1, np.clip(len(risk) // GROUP_SIZE, 3, 10) + 1)[1:-1])
        group = np.searchsorted(edges, risk)
        members = [group == index for index in np.unique(group)]
        predicted = np.array([risk[rows].mean() for rows in members])
        observed, low, high = np.transpose([astuple(outcome.take(rows).observed_risk(horizon)) for rows in members])
        lines.append(Line(predicted, observed, name, "joined points", (low, high)))
    return _against_diagonal(f"Calibration{horizon.at}", "Patients grouped by predicted risk.", lines)


def _smooth_calibration(horizon: Horizon, calibrations: Mapping[str, Calibration]) -> Chart:
    lines = []
    for name, smooth in calibrations.items():
        predicted, observed, low, high = smooth.curve.to_numpy().T
        lines.append(Line(predicted, observed, name, band=(low, high), value=f"{smooth.ici:.3f}"))
    caption = "A spline of the outcome on the risk, with a 95% band. The legend gives each ICI."
    return _against_diagonal(f"Smooth calibration{horizon.at}", caption, lines)


def _against_diagonal(title: str, caption: str, lines: list[Line]) -> Chart:
    highest = max(np.nanmax([line.x, line.y, *(line.bars or line.band or ())]) for line in lines)
    top = min(1.01, 1.1 * max(0.05, highest))
    caption += " On the diagonal, the risk is right."
    limits = (0, top), (-0.01 * top, top)
    return LineChart(
        title, caption, title, "Predicted risk", "Observed risk", [DIAGONAL, *lines], *limits, "upper left"
    )


def _decisions(horizon: Horizon, risks: Mapping[str, Floats]) -> Chart:
    share = horizon.share
    thresholds = np.linspace(0.005, min(0.98, max(0.3, 3 * share)), 100)
    lines = [Line(thresholds, horizon.net_benefit(risk, thresholds), name) for name, risk in risks.items()]
    everyone = horizon.net_benefit(np.ones(len(horizon.happened)), thresholds)
    lines.append(Line(thresholds, everyone, "act on everyone", "dashed"))
    lines.append(Line(np.array([0.0, 1]), np.zeros(2), "act on nobody", "axis"))
    return LineChart(
        f"decision curves{horizon.at}",
        "At your threshold, the highest curve leads to the best decisions.",
        f"Decision curves{horizon.at}",
        "Risk from which to act",
        "Net benefit",
        lines,
        (0, thresholds[-1]),
        (-0.15 * share, 1.5 * share),
        "upper right",
    )
