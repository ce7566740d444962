"""A score's effect in each level of a column, and the test of whether it differs between them.

Where the column is a randomised treatment, that test is the test of whether the score predicts its benefit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from featcache_stats.analyses.effects import effect_of, score_step, wald_p
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, examples
from featcache_stats.levels import sorted_levels
from featcache_stats.models.codes import ALIASED
from featcache_stats.models.family import Family
from featcache_stats.outcomes import Outcome
from featcache_stats.resampling import Interval, around, resample

MAX_LEVELS = 20
FEWEST_PATIENTS = 10
FEWEST_IN_GROUP = 2  # events, or members of each class
NO_VALUE = "(no value)"


@dataclass(frozen=True)
class Interaction:
    statistic: float  # χ², before any widening
    degrees_of_freedom: int
    p_value: float


def subgroup_table(
    outcome: Outcome,
    covariates: Floats,
    score: Floats,
    levels: pd.Series,
    *,
    ranking: Floats | None = None,
    widening: float = 1,
    draws: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each level of `levels`, which has the column's name and a value or NaN for each patient.

    `effect` is for a standard deviation of the whole cohort's `score`, in a model of that level's patients with the
    `covariates`. `metric` is of `ranking`, the score as it stands, where it has a direction. A level that is too small
    to judge has a `note`, and takes no part in `interaction_p`.
    """
    names = sorted_levels(levels)
    if not 2 <= len(names) <= MAX_LEVELS:
        raise DataError(
            f'--subgroup: "{levels.name}" holds {examples(names) or "no value"} among these patients, and a subgroup '
            f"analysis needs 2 to {MAX_LEVELS} levels" + ("; add a column of groups" if len(names) > 1 else "")
        )
    lines = []
    judged = []
    for name in names:
        rows = (levels == name).to_numpy()
        part = outcome.take(rows)
        line = {"column": levels.name, "level": name, "n": len(part), "events": part.events}
        effect = metric = Interval()
        p_value = np.nan
        if not (note := _too_small(part)):
            judged.append(name)
            family = part.model()
            fit = family.fit(family.problem(covariates[rows], score[rows]))
            effect = effect_of(family, fit, -1, step=score_step(score), widening=widening)
            p_value = wald_p(fit, -1, widening=widening)
            note = "the score has no finite effect here" if np.isnan(effect.value) else ""
            metric = metric if ranking is None else _metric(part, ranking[rows], widening, draws, seed)
        lines.append(line | metric.columns("metric") | effect.columns("effect") | {"p_value": p_value, "note": note})
    if len(judged) < 2:
        small = examples(f"{line['level']} has {line['note']}" for line in lines if line["level"] not in judged)
        raise DataError(f'--subgroup: "{levels.name}" has fewer than two levels that can be judged ({small})')
    if lacking := int(levels.isna().sum()):
        events = outcome.take(levels.isna().to_numpy()).events
        lines.append({"column": levels.name, "level": NO_VALUE, "n": lacking, "events": events, "note": "left out"})
    rows = levels.isin(judged).to_numpy()
    test = interaction(outcome.take(rows).model(), covariates[rows], score[rows], levels[rows].tolist(), widening)
    table = pd.DataFrame(lines)
    table.insert(len(table.columns) - 1, "interaction_p", test.p_value)
    return table


def interaction(
    family: Family, covariates: Floats, score: Floats, levels: Sequence[str], widening: float = 1
) -> Interaction:
    """Test a coefficient of the score for each level against one for all, beside the covariates and the level itself.

    The test is by the likelihood ratio, or by Wald's F where the family has robust errors in place of a likelihood.
    """
    names, codes = np.unique(levels, return_inverse=True)
    indicators = np.eye(len(names))[codes, 1:]
    adjusting = np.hstack([covariates, indicators])
    common = family.design(adjusting, score)
    rows_a_patient = len(common) // len(codes)
    products = (common[:, -1:] - common[:, -1].mean()) * np.repeat(indicators, rows_a_patient, axis=0)
    without, separate = (family.fit(family.problem_of(design)) for design in (common, np.hstack([common, products])))
    added = common.shape[1] + np.flatnonzero(separate.status[common.shape[1] :] != ALIASED)
    if not len(added):
        return Interaction(np.nan, 0, np.nan)
    if np.isfinite(separate.degrees_of_freedom):
        gaps = separate.coefficients[added]
        statistic = gaps @ np.linalg.pinv(separate.covariance[np.ix_(added, added)]) @ gaps
        p_value = fdtrc(len(added), separate.degrees_of_freedom, statistic / len(added) / widening**2)
    else:
        statistic = max(0.0, 2 * (separate.log_likelihood - without.log_likelihood))
        statistic *= family.small_sample_factor(separate, adjusting.shape[1])
        p_value = chdtrc(len(added), statistic / widening**2)
    return Interaction(float(statistic), len(added), float(p_value))


def _too_small(outcome: Outcome) -> str:
    needs = {"patients": (len(outcome), FEWEST_PATIENTS)}
    needs |= {group: (count, FEWEST_IN_GROUP) for group, count in outcome.counts().items()}
    return next((f"too few {group}: {count}" for group, (count, fewest) in needs.items() if count < fewest), "")


def _metric(outcome: Outcome, scores: Floats, widening: float, draws: int, seed: int) -> Interval:
    drawn = resample(lambda counts: outcome.weighted_metric(scores, counts), len(outcome), draws=draws, seed=seed)
    return around(outcome.metric(scores), drawn, widening, outcome.metric_range)
