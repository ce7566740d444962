import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from featcache_stats.analyses.subgroups import interaction, subgroup_table
from featcache_stats.common.errors import DataError
from featcache_stats.outcomes import classes_of, numeric_of, survival_of
from tests.stats.analyses.helpers import R, data


@pytest.fixture(scope="module")
def trial():
    return data("colon", "nodes").query("etype == 2").assign(score=lambda frame: np.log1p(frame.nodes))


def table_of(outcome, trial, levels):
    score = trial.score.to_numpy()
    return subgroup_table(outcome, trial[["age"]].to_numpy(float), score, levels, ranking=score, draws=20)


def test_each_arm_and_the_interaction_match_r(trial):
    survival = survival_of(trial.time, trial.status)
    table = table_of(survival, trial, trial.rx).set_index("level")
    for arm, expected in R["subgroups"]["effects"].items():
        assert table.loc[arm, ["effect", "effect_low", "effect_high"]].tolist() == pytest.approx(expected[:3], rel=1e-6)
        assert table.p_value[arm] == pytest.approx(expected[3], rel=1e-4, abs=0)
        assert table.metric[arm] == pytest.approx(R["subgroups"]["concordance"][arm])
    others = {"stratified": survival.stratified(trial.sex.to_numpy()), "logistic": classes_of(trial.status)}
    for name, outcome in ({"cox": survival} | others).items():
        assert_allclose(table_of(outcome, trial, trial.rx).interaction_p, R["subgroups"][name], rtol=1e-6)


def test_levels_that_cannot_be_judged_are_named(trial):
    survival = survival_of(trial.time, trial.status)
    levels = trial.rx.astype(object).copy()
    levels.iloc[:7] = ["rare"] * 4 + [None] * 3
    table = table_of(survival, trial, levels).set_index("level")
    assert table.note[["rare", "(no value)"]].tolist() == ["too few patients: 4", "left out"]
    assert table.n.sum() == len(trial)
    with pytest.raises(DataError, match=r'"rx" has fewer than two levels.*rare has too few patients'):
        table_of(survival, trial, levels.where(levels == "rare", "all"))
    with pytest.raises(DataError, match=r'"age" holds 18, .* 2 to 20 levels'):
        table_of(survival, trial, trial.age.astype(str))


def test_unequal_spread_is_no_interaction():
    rng = np.random.default_rng(0)
    levels = np.where(np.arange(200) < 40, "noisy", "quiet")
    p_values = []
    for _ in range(200):
        score = rng.normal(size=200)
        target = score + rng.normal(size=200) * np.where(levels == "noisy", 4, 1)
        p_values.append(interaction(numeric_of(target).model(), np.empty((200, 0)), score, levels).p_value)
    assert 0.01 < np.mean(np.array(p_values) < 0.05) < 0.09


def test_class_probabilities_that_work_in_one_level_only():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1200, 3))
    works = np.arange(1200) < 600
    outcome = classes_of((logits * works[:, None] + rng.gumbel(size=logits.shape)).argmax(axis=1))
    levels = pd.Series(np.where(works, "a", "b"), name="stain")
    table = subgroup_table(outcome, np.empty((1200, 0)), log_softmax(logits, axis=1), levels)
    assert_allclose(np.log(table.effect), [1, 0], atol=0.2)
    assert table.interaction_p[0] < 1e-6
