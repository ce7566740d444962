"""Whether predicted risks come true: a smooth calibration curve, its summaries, and the Brier score.

`happened` says who has the outcome. For an event by a horizon, with or without competing events, `weights` are the
inverse probability of censoring weights, so one weighted logistic model serves every kind of outcome.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from featcache_stats import metrics
from featcache_stats.common.arrays import Flags, Floats
from featcache_stats.models.logistic import Logistic
from featcache_stats.models.terms import KNOT_QUANTILES, SMALLEST_PROBABILITY, Term
from featcache_stats.resampling import Interval, around, resample

FEWEST_FOR_FOUR_KNOTS = 100  # patients in the smaller class
CURVE_POINTS = 50
_MOST_STEPS = 60
_TOLERANCE = 1e-6  # of the last of Newton's steps, which leaves an error of about its square


@dataclass(frozen=True, eq=False)
class Calibration:
    """A perfect model has an intercept of 0, an O/E of 1 and an ICI of 0. A scaled Brier score of 0 is chance."""

    curve: pd.DataFrame  # predicted, observed, observed_low, observed_high
    intercept: Interval  # with the slope held at 1; above 0, the risks are too low
    observed_to_expected: Interval
    ici: float  # the integrated calibration index: the patients' mean distance between curve and diagonal
    e90: float  # the 90th percentile of that distance
    brier: Interval
    null_brier: float  # of giving everyone the observed share
    scaled_brier: Interval  # 1 - brier / null_brier

    def columns(self) -> dict[str, float]:
        return {
            **self.intercept.columns("intercept"),
            **self.observed_to_expected.columns("observed_to_expected"),
            "ici": self.ici,
            "e90": self.e90,
            **self.brier.columns("brier"),
            "null_brier": self.null_brier,
            **self.scaled_brier.columns("scaled_brier"),
        }


def calibrate(
    happened: Flags,
    risk: Floats,
    *,
    weights: Floats | None = None,
    widening: float = 1,
    draws: int = 500,
    seed: int = 0,
) -> Calibration:
    """Regress the outcome on a restricted cubic spline of the risk's log odds. Intervals are from bootstrap draws.

    The ICI gets none: a distance is never negative, so its draws lie above it even for a perfect model.
    """
    weights = np.ones(len(risk)) if weights is None else weights
    log_odds = logit(np.clip(risk, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
    smaller_class = min(happened.sum(), (~happened & (weights > 0)).sum())
    spline = _spline(log_odds, 4 if smaller_class >= FEWEST_FOR_FOUR_KNOTS else 3)
    family = Logistic(happened.astype(np.int64))
    problem = family.problem(spline.columns(pd.Series(log_odds)))
    lowest, highest = expit(np.quantile(log_odds, (0.01, 0.99)))
    grid = np.unique(np.linspace(lowest, highest, CURVE_POINTS))
    grid_design = family.design(spline.columns(pd.Series(logit(grid))), None) @ problem.to_original

    def statistics(counts: Floats) -> Floats:
        weighted = counts * weights
        observed = metrics.mean(happened.astype(float), weighted)
        brier = metrics.mean((happened - risk) ** 2, weighted)
        summaries = [
            _intercept(observed, log_odds, counts),
            metrics.ratio(observed, metrics.mean(risk, counts)),
            brier,
            1 - metrics.ratio(brier, observed * (1 - observed)),
        ]
        return np.vstack([summaries, expit(grid_design @ problem.solve(weighted).coefficients.T)])

    cohort = statistics(np.ones((1, len(risk))))[:, 0]
    drawn = resample(statistics, len(risk), draws=draws, seed=seed)
    bounds = [(-np.inf, np.inf), (0, np.inf), (0, 1), (-np.inf, 1), *[(0, 1)] * len(grid)]
    intervals = [
        around(value, values, widening, ends) for value, values, ends in zip(cohort, drawn, bounds, strict=True)
    ]
    intercept, observed_to_expected, brier, scaled_brier, *points = intervals
    distance = np.abs(expit(problem.predict(problem.solve(weights[None]))[0]) - risk)
    share = np.average(happened, weights=weights)
    return Calibration(
        curve=pd.DataFrame({"predicted": x} | y.columns("observed") for x, y in zip(grid, points, strict=True)),
        intercept=intercept,
        observed_to_expected=observed_to_expected,
        ici=float(distance.mean()),
        e90=float(np.quantile(distance, 0.9)),
        brier=brier,
        null_brier=float(share * (1 - share)),
        scaled_brier=scaled_brier,
    )


def _spline(log_odds: Floats, count: int) -> Term:
    knots = np.unique(np.quantile(log_odds, KNOT_QUANTILES[count]))
    return Term("log odds", knots=tuple(knots) if len(knots) > 2 else ())


def _intercept(observed: Floats, log_odds: Floats, counts: Floats) -> Floats:
    """The shift of all log odds after which the mean risk is the `observed` share, in each draw.

    Without censoring, that is the intercept of a logistic model with the log odds as its offset.
    """
    odds = np.exp(log_odds)
    shift = np.where((observed > 0) & (observed < 1), 0, np.nan)
    for _ in range(_MOST_STEPS):
        risks = odds / (odds + np.exp(-shift)[:, None])
        step = metrics.ratio(observed - metrics.mean(risks, counts), metrics.mean(risks * (1 - risks), counts))
        shift += np.clip(step, -1, 1)  # so short a step always comes nearer
        if not (np.abs(step) > _TOLERANCE).any():
            break
    return shift
