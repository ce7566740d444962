"""Groups of patients, such as a score's tertiles: their hazard ratios, and their survival at each horizon."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from featcache_stats.analyses.effects import effect_of, wald_p
from featcache_stats.common.arrays import Floats
from featcache_stats.metrics.incidence import CENSORED, EVENT, cumulative_incidence
from featcache_stats.outcomes import Outcome
from featcache_stats.outcomes.time_axis import FollowUp
from featcache_stats.resampling import Interval


def hazard_ratios(
    outcome: Outcome, groups: pd.Series, covariates: Floats | None = None, *, widening: float = 1
) -> pd.DataFrame:
    """Each group against the first that has an event. `groups` is a categorical with a value for each patient.

    The columns are `group`, `against`, `hazard_ratio` with its interval, and `p_value`. The ratio is adjusted for any
    `covariates`, is cause-specific where events compete, and is NaN for a group without events.
    """
    names = list(groups.cat.categories)
    codes = groups.cat.codes.to_numpy()
    reference = next((code for code in range(len(names)) if outcome.take(codes == code).events), 0)
    others = [code for code in range(len(names)) if code != reference]
    ratios = {reference: (Interval(1.0), np.nan)}
    if others:
        indicators = np.eye(len(names))[codes][:, others]
        family = outcome.model()
        # The groups come first, so that a covariate which copies them is the one to be given no weight.
        fit = family.fit(family.problem(indicators if covariates is None else np.hstack([indicators, covariates])))
        for code, column in zip(others, family.covariate_columns(len(others))[""], strict=True):
            ratios[code] = effect_of(family, fit, column, widening=widening), wald_p(fit, column, widening=widening)
    return pd.DataFrame(
        {"group": names[code], "against": names[reference]} | ratio.columns("hazard_ratio") | {"p_value": p_value}
        for code, (ratio, p_value) in sorted(ratios.items())
    )


def survival_at(follow_up: FollowUp, groups: pd.Series, horizons: Mapping[str, float]) -> pd.DataFrame:
    """A row for each group and horizon: `at_risk`, the `risk` of the event and `survival`, with intervals.

    Survival is being free of every event, so with competing events it is less than 1 − risk. Both are NaN past a
    group's last follow-up, unless nobody was left.
    """
    lines = []
    for name in groups.cat.categories:
        rows = (groups == name).to_numpy()
        time = follow_up.time[rows]
        status = follow_up.status[rows]
        of_event = cumulative_incidence(time, status)
        of_any = cumulative_incidence(time, np.where(status == CENSORED, CENSORED, EVENT))
        for label, horizon in horizons.items():
            risk = survival = Interval()
            if horizon <= time.max() or not (status[time == time.max()] == CENSORED).any():
                risk = _estimated(of_event.at(horizon))
                ended = _estimated(of_any.at(horizon))
                survival = Interval(1 - ended.value, 1 - ended.high, 1 - ended.low)
            line = {"group": name, "horizon": label, "at_risk": int((time >= horizon).sum())}
            lines.append(line | survival.columns("survival") | risk.columns("risk"))
    return pd.DataFrame(lines)


def _estimated(risk: Interval) -> Interval:
    """A risk of 0 or 1 has no standard error, which does not make it certain."""
    return risk if risk.low < risk.high else Interval(risk.value)
