import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from featcache_stats.analyses.risk_groups import hazard_ratios, survival_at
from featcache_stats.outcomes import survival_of
from featcache_stats.outcomes.time_axis import FollowUp
from tests.stats.analyses.helpers import R, data, mgus

RATIO = ["hazard_ratio", "hazard_ratio_low", "hazard_ratio_high"]


def test_groups_by_tumour_size_match_r():
    frame = data("rotterdam")
    outcome = survival_of(frame.dtime, frame.death)
    groups = frame["size"].astype(pd.CategoricalDtype(["<=20", "20-50", ">50"]))
    for name, covariates in (("plain", None), ("adjusted", frame[["age", "nodes"]].to_numpy(float))):
        table = hazard_ratios(outcome, groups, covariates)[1:]
        expected = np.array(R["groups"][name])
        assert_allclose(table[RATIO], expected[:, :3], rtol=1e-6)
        assert_allclose(table.p_value, expected[:, 3], rtol=1e-4)
    table = survival_at(outcome.follow_up, groups, {"5 years": 1826})
    assert_allclose(table[["at_risk", "survival", "survival_low", "survival_high"]], R["groups"]["survival"], rtol=1e-7)


def test_competing_deaths_lower_survival_and_not_the_risk():
    time, status, spike = mgus()
    table = survival_at(FollowUp(time, status), pd.Series(spike > 1.5, dtype="category"), {"10 years": 120})
    assert_allclose(table.risk, R["groups"]["incidence"])
    assert_allclose(table.survival, R["groups"]["event_free"])


def test_a_group_without_events_or_follow_up_gets_no_number():
    outcome = survival_of(np.arange(1, 31), np.r_[[0] * 10, [1, 0] * 10])
    groups = pd.Series(["a"] * 10 + ["b", "b", "c", "c"] * 5, dtype="category")
    table = hazard_ratios(outcome, groups)
    assert table.against.tolist() == ["b"] * 3
    assert table.hazard_ratio.isna().tolist() == [True, False, False]
    assert survival_at(outcome.follow_up, groups, {"": 20}).survival.isna().tolist() == [True, False, False]
