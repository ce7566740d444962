"""The forest plot, and the curves that judge predictions: ROC, calibration, net benefit and scatter."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.comparison.canvas import CHARACTER, COLOURS, GREY, Picture, clipped, finished, legend, panel
from featcache_stats.comparison.forecasts import Forecast
from featcache_stats.comparison.judges import Judge, Moment
from featcache_stats.comparison.orientation import Score
from featcache_stats.metrics import auc
from featcache_stats.outcomes import Numeric, Outcome

MOST_POINTS = 2000
GROUP_SIZE = 50  # patients in a point of a calibration curve, of which there are 3 to 10


def forest(table: pd.DataFrame, metric: str) -> Picture:
    """`table` holds the rows of the comparison that have covariates."""
    labels = [clipped(each) for each in table.covariates]
    left = 0.3 + CHARACTER * max(map(len, labels))
    axes = panel("", width=5, height=0.15 + 0.32 * len(table), left=left)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.hlines(range(len(table)), table.difference_low, table.difference_high, color=COLOURS[0])
    axes.plot(table.difference, range(len(table)), "s", color=COLOURS[0])
    axes.set_yticks(range(len(table)), labels)
    axes.set(ylim=(len(table) - 0.4, -0.6), xlabel=f"Gain in {metric} from adding the score")
    return finished(axes, "forest", "The mean difference and the central 95% of the draws, for each covariate set.")


def of_forecast(forecast: Forecast) -> Iterator[Picture]:
    judge, named, score = forecast.judge, forecast.named(), forecast.row.cohort.score
    ranks = {name: each.scores for name, each in named.items()}
    if score.rule.directed:
        ranks[f"{score.name}, as it stands"] = score.of(judge.outcome)
    for index, moment in enumerate(judge.moments):
        if 0 < moment.happened.sum() < np.count_nonzero(moment.weights):
            curves = {name: (moment.happened, each) for name, each in ranks.items()}
            yield _roc(f"ROC{moment.at}", curves, moment.weights, "Higher is better; the diagonal is chance.")
            risks = {name: each.risks[:, index] for name, each in named.items()}
            yield _calibration(judge, moment, risks)
            yield _decisions(moment, risks)


@singledispatch
def of_score(outcome: Outcome, score: Score) -> list[Picture]:
    """Figures of the score itself, for the outcomes that have no event and so no curves above."""
    values = score.of(outcome)
    curves = {name: (outcome.values == index, values[:, index]) for index, name in enumerate(outcome.score_classes)}
    return (
        [_roc("ROC", curves, np.ones(len(outcome)), f"{score.name}, for each class against the rest.")]
        if curves
        else []
    )


@of_score.register
def _scatter(outcome: Numeric, score: Score) -> list[Picture]:
    axes, step = panel(outcome.name, width=3.1, height=3.1), -(-len(outcome) // MOST_POINTS)
    axes.plot(score.of(outcome)[::step], outcome.values[::step], "o", markersize=3, alpha=0.6)
    axes.set(xlabel=clipped(score.name), ylabel="Observed", xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.axline((outcome.values.mean(),) * 2, slope=1, linestyle=":", color=GREY)
    shown = "" if step == 1 else f" One patient in {step} is drawn."
    return [
        finished(axes, "scatter", f"The observed value against the score; on the dotted line they are equal.{shown}")
    ]


def _roc(title: str, curves: Mapping[str, tuple[Flags, Floats]], weights: Floats, caption: str) -> Picture:
    from sklearn.metrics import roc_curve

    axes, lines = panel(title, width=3.1, height=3.1), []
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for name, (positive, score) in curves.items():
        (line,) = axes.plot(*roc_curve(positive, score, sample_weight=weights)[:2])
        lines.append((line, f"{clipped(name, 28)}: {auc(positive, score, weights[None])[0]:.2f}"))
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01), xlabel="1 − specificity", ylabel="Sensitivity")
    legend(axes, lines, "lower right")
    return finished(axes, title, f"{caption} The legend gives each AUC.")


def _calibration(judge: Judge[Any], moment: Moment, risks: Mapping[str, Floats]) -> Picture:
    axes, lines, top = panel(f"Calibration{moment.at}", width=3.1, height=3.1), [], 0.05
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for (name, risk), colour in zip(risks.items(), COLOURS, strict=False):
        edges = np.quantile(risk, np.linspace(0, 1, np.clip(len(risk) // GROUP_SIZE, 3, 10) + 1)[1:-1])
        group = np.searchsorted(edges, risk)
        members = [group == each for each in np.unique(group)]
        predicted = [risk[each].mean() for each in members]
        observed, low, high = np.transpose([astuple(judge.observed(each, moment)) for each in members])
        axes.vlines(predicted, low, high, color=colour, linewidth=0.8, alpha=0.6)
        lines.append((axes.plot(predicted, observed, "o-", color=colour, markersize=4)[0], clipped(name)))
        top = max(top, *predicted, *high)
    top = min(1.01, 1.1 * top)
    axes.set(xlim=(0, top), ylim=(-0.01 * top, top), xlabel="Predicted risk", ylabel="Observed risk")
    legend(axes, lines, "upper left")
    return finished(
        axes, f"calibration{moment.at}", "Patients grouped by predicted risk. On the diagonal, the risk is right."
    )


def _decisions(moment: Moment, risks: Mapping[str, Floats]) -> Picture:
    axes = panel(f"Decision curves{moment.at}", width=3.1, height=3.1)
    share = moment.share
    thresholds = np.linspace(0.005, min(0.98, max(0.3, 3 * share)), 100)
    lines = [
        (axes.plot(thresholds, moment.net_benefit(risk, thresholds))[0], clipped(name)) for name, risk in risks.items()
    ]
    everyone = moment.net_benefit(np.ones(len(moment.happened)), thresholds)
    lines.append((axes.plot(thresholds, everyone, "--", color=GREY)[0], "act on everyone"))
    lines.append((axes.axhline(0, color="black", linewidth=0.8), "act on nobody"))
    axes.set(
        xlim=(0, thresholds[-1]),
        ylim=(-0.15 * share, 1.5 * share),
        xlabel="Risk from which to act",
        ylabel="Net benefit",
    )
    legend(axes, lines, "upper right")
    return finished(
        axes, f"decision curves{moment.at}", "At your threshold, the highest curve leads to the best decisions."
    )
