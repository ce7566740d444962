"""ROC curves, with the intervals of their areas, a band and the operating point."""

from dataclasses import replace

import numpy as np

from featcache_stats.analyses.operating_points import at_threshold
from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.comparison.charts import DIAGONAL, Chart, Line, LineChart
from featcache_stats.comparison.digits import bracketed, short
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.metrics.discrimination import auc, roc_curve
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import around, resample

BAND_DRAWS = 200
BAND_GRID = np.linspace(0, 1, 51)
MOST_STRATA = 20  # for a band, each of whose draws makes a curve in each stratum


def roc_line(
    name: str, positive: Flags, scores: Floats, weights: Floats, within: Outcome, evaluator: Evaluator, widening: float
) -> Line:
    """The draws are those of the tables, so the intervals agree with theirs."""
    strata = within.strata_codes

    def areas(counts: Floats) -> Floats:
        return auc(positive, scores, counts * weights, strata)[None]

    drawn = resample(areas, len(scores), draws=evaluator.draws, seed=evaluator.seed)[0]
    area = around(areas(np.ones((1, len(scores))))[0, 0], drawn, widening, (0, 1))
    return Line(*roc_curve(positive, scores, weights, strata), name, value=bracketed(area))


def with_band(
    line: Line, positive: Flags, scores: Floats, weights: Floats, within: Outcome, evaluator: Evaluator, widening: float
) -> Line:
    """Add a pointwise bootstrap band of the sensitivity at each specificity."""
    strata = within.strata_codes
    if strata is not None and strata.max() >= MOST_STRATA:
        return line

    def sensitivities(counts: Floats) -> Floats:
        curves = (roc_curve(positive, scores, count * weights, strata) for count in counts)
        return np.stack([np.interp(BAND_GRID, *curve) for curve in curves], axis=1)

    drawn = resample(sensitivities, len(scores), draws=min(BAND_DRAWS, evaluator.draws), seed=evaluator.seed)
    observed = np.interp(BAND_GRID, line.x, line.y)
    intervals = [around(value, values, widening, (0, 1)) for value, values in zip(observed, drawn, strict=True)]
    band = np.array([found.low for found in intervals]), np.array([found.high for found in intervals])
    return replace(line, band=band, band_x=BAND_GRID)


def operating_point(positive: Flags, scores: Floats, weights: Floats, threshold: float) -> Line:
    found = at_threshold(positive, scores, threshold, weights=weights).measures.set_index("measure").value
    label = f"score ≥ {short(threshold)}: sensitivity {found.sensitivity:.2f}, specificity {found.specificity:.2f}"
    return Line(np.array([1 - found.specificity]), np.array([found.sensitivity]), label, "mark")


def roc_chart(name: str, title: str, lines: list[Line], caption: str) -> Chart:
    caption += " The legend gives each AUC with its 95% interval."
    if any(line.band for line in lines):
        caption += " The band is the score’s pointwise 95% interval."
    return LineChart(name, caption, title, "1 − specificity", "Sensitivity", [DIAGONAL, *lines], (-0.01, 1), (0, 1.01))
