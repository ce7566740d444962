import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

from featcache_stats.common.errors import UsageError
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.predictions import ModelInputs, cross_validated
from featcache_stats.metrics.predictions import Horizon, Prediction
from featcache_stats.models.terms import Term
from featcache_stats.outcomes.time_axis import TimeAxis
from tests.stats.helpers import SURVIVAL, cohort, outcome_of


def test_measures_at_a_horizon_equal_their_definitions():
    table, horizon = cohort(), 700
    table["days"] += np.arange(150) / 1000  # without ties, the reverse Kaplan-Meier curve is unambiguous
    time, score, risk = table[["days", "score", "probability"]].to_numpy().T
    followed = KaplanMeierFitter().fit(time, 1 - table.dead).predict
    case, later = (table.dead == 1).to_numpy() & (time <= horizon), time > horizon
    weight, right = 1 / followed(time[case]).to_numpy(), score[case, None] > score
    pairs = weight[:, None] ** 2 * (time[case, None] < time)

    evaluator = Evaluator(TimeAxis("days", {"700 days": horizon}), 50, 0)
    found = evaluator.alone(outcome_of(table, **SURVIVAL), Prediction(score, risk[:, None]), 1)
    assert found.set_index("measure").value[1:].to_dict() == pytest.approx(
        {
            "Uno's C-index up to 700 days": (pairs * right).sum() / pairs.sum(),
            "AUC at 700 days": np.average(right[:, later].mean(axis=1), weights=weight),
            "Brier score at 700 days": (weight @ (1 - risk[case]) ** 2 + (risk[later] ** 2).sum() / followed(horizon))
            / 150,
        }
    )


def test_weights_recover_the_kaplan_meier_risk_with_ties():
    table = cohort()
    (horizon,) = outcome_of(table, **SURVIVAL).horizons(TimeAxis("days", {"": 600}))
    expected = 1 - KaplanMeierFitter().fit(table.days, table.dead).predict(600)
    assert horizon.share == pytest.approx(expected)


def test_net_benefit():
    horizon = Horizon("", 0, np.array([True, True, False, False, False]), np.ones(5))
    benefit = horizon.net_benefit(np.array([0.9, 0.3, 0.6, 0.25, 0.1]), np.array([0.2, 0.5]))
    assert benefit == pytest.approx([2 / 5 - 2 / 5 / 4, 1 / 5 - 1 / 5])


def test_cross_validated_predictions_gain_nothing_from_many_noise_columns():
    table = cohort(120, effect=0).assign(mutated=np.arange(120) % 2)
    outcome, noise = outcome_of(table, label="mutated"), np.random.default_rng(0).normal(size=(120, 40))
    table[[f"x{each}" for each in range(40)]] = noise
    terms = tuple(Term(f"x{each}") for each in range(40))
    without, with_score = cross_validated(
        ModelInputs(outcome, table, 3 * outcome.values + noise.sum(axis=1)), terms, np.empty(0), seed=0
    )
    assert outcome.metric(without.scores) < 0.65
    assert outcome.metric(with_score.scores) > 0.9


def test_horizons_are_in_stated_units_and_one_past_the_follow_up_is_a_message(compare, caplog):
    found = compare(cohort(), horizon=["24m", "365", "50y"], **SURVIVAL)
    assert found.calibration.horizon.tolist() == ["365 days", "24 months"]
    assert "The horizon of 50 years is past the last follow-up" in caplog.text
    assert "The horizon of 50 years is past the last follow-up" in found.page
    with pytest.raises(UsageError, match="`time_unit`"):
        compare(cohort().rename(columns={"days": "t"}), time="t", event="dead", horizon="5y")


def test_kaplan_meier_groups_are_tertiles_or_levels(compare):
    table = cohort()
    groups = compare(table, covariates="clinic+mutated", **SURVIVAL).groups.groupby("variable")
    assert groups.n.agg(list)["score"] == [50, 50, 50]
    assert groups.group.agg(list)["mutated"] == ["0", "1"]
    expected = multivariate_logrank_test(table.days, table.clinic, table.dead).p_value
    assert groups.log_rank_p.first()["clinic"] == pytest.approx(expected)
