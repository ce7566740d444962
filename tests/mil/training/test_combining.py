"""`auto`, and the closed-form head among its members."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from benchmarks.planted import planted_bags
from featcache.mil.data.bags import MemoryBags
from featcache.mil.heads.registry import AUTO
from featcache.mil.training import closed_form
from featcache.mil.training.cross_validation import TrainingTask, fit_splits
from featcache.mil.training.presets import head_configs
from featcache_stats.common.errors import DataError
from featcache_stats.outcomes import classes_of, numeric_of
from featcache_stats.splits import rotated_blocks
from tests.mil.helpers import OUTCOMES, cross_validate, outcome_of, planted


def first_split(bags, outcome, split, *, only=None):
    configs = head_configs(AUTO, {"hidden": 8, "epochs": 2, "epoch_steps": 4}, {})
    configs = [config for config in configs if only in (None, config.head)]
    (model,) = fit_splits(TrainingTask.of(AUTO, outcome, configs, seed=0), MemoryBags.of(bags), {1: split})
    return model


@pytest.mark.parametrize("kind", OUTCOMES)
def test_test_patients_decide_nothing_and_validation_patients_decide_the_shares(kind):
    bags, table = planted()
    outcome = outcome_of(table, kind)
    split = rotated_blocks(outcome, repeats=1, seed=0)[0]

    def with_other(patients):
        values = outcome.values.copy()
        values[patients] = values[patients[::-1]]
        changed = [bag[:2] * 50 + 9 if place in patients else bag for place, bag in enumerate(bags)]
        return first_split(changed, replace(outcome, values=values), split)

    model = first_split(bags, outcome, split)
    torch.testing.assert_close(with_other(split.test).weights, model.weights, rtol=0, atol=0)
    shares = [member.share for member in model.members]
    assert [member.share for member in with_other(split.validation).members] != pytest.approx(shares, abs=0.01)


def test_a_score_is_the_members_scores_weighed_by_prior_and_validation():
    bags, table = planted()
    outcome = outcome_of(table, "survival")
    split = rotated_blocks(outcome, repeats=1, seed=0)[0]
    alone = [first_split(bags, outcome, split, only=name) for name in AUTO.members]
    events = outcome.values[split.validation, 1].sum()
    metrics = [outcome.take(split.validation).metric(model.validation_scores) for model in alone]
    priors = np.log([member.prior for member in AUTO.members.values()])
    shares = softmax(priors + 4 * events**0.5 * np.array(metrics))
    spread = (shares @ [model.validation_scores for model in alone]).std()
    expected = shares @ [model.test_scores for model in alone] / spread
    assert first_split(bags, outcome, split).test_scores == pytest.approx(expected, abs=1e-6)


def test_the_closed_form_is_scikit_learns_ridge_regression():
    values, targets = np.split(np.random.default_rng(0).normal(3, 2, (30, 41)), [40], axis=1)
    weight, bias = closed_form._ridge(torch.tensor(values), torch.tensor(targets - targets.mean()))
    scaled = StandardScaler().fit_transform(values)
    expected = Ridge(alpha=closed_form.PENALTY * 40).fit(scaled, targets).predict(scaled).ravel() - targets.mean()
    assert (values @ weight.numpy() + bias.numpy()).ravel() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_extremes_learns_from_its_validation_patients_only_after_scoring_them(kind):
    bags, table = planted()
    outcome = outcome_of(table, kind)
    split = rotated_blocks(outcome, repeats=1, seed=0)[0]
    values = outcome.values.copy()
    values[split.validation] = np.random.default_rng(0).permutation(values[split.validation])
    model, misled = (
        first_split(bags, own, split, only="extremes") for own in (outcome, replace(outcome, values=values))
    )

    def agreement(first, second):
        ranks = [scores.reshape(len(scores), -1) for scores in (first, second)]
        contrasts = [np.log(own[:, 1] / own[:, 0]) if kind == "multiclass" else own[:, 0] for own in ranks]
        return spearmanr(*contrasts).statistic

    assert agreement(model.validation_scores, misled.validation_scores) == pytest.approx(1)
    assert agreement(model.test_scores, misled.test_scores) < 0.99


def test_extremes_is_calibrated_on_bags_larger_than_its_samples():
    rng = np.random.default_rng(0)
    values = rng.normal(10, 2, 80)
    bags = [rng.normal(value / 4, size=(3000, 4)).astype(np.float32) for value in values]
    outcome = numeric_of(values)
    scores = cross_validate(bags, outcome, rotated_blocks(outcome, repeats=1, seed=0), head="extremes")
    assert abs(np.mean(scores - values)) < 0.2
    assert np.polyfit(scores, values, 1)[0] == pytest.approx(1, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["rare", "diffuse"])
def test_auto_keeps_up_with_the_only_head_that_finds_the_signal(signal):
    outcome = classes_of(np.arange(120) % 2)
    bags = list(
        planted_bags(120, patches=400, width=16, distance=7 * (signal == "rare"), stain=0.2 * (signal == "rare"))
    )
    for bag in bags[1::2] if signal == "diffuse" else ():
        bag[:, 0] += 0.15
    splits = rotated_blocks(outcome, repeats=1, seed=0)
    auto, best = (
        outcome.metric(cross_validate(bags, outcome, splits, head=head))
        for head in ("auto", "abmil" if signal == "rare" else "linear")
    )
    assert best > 0.9
    assert auto > best - 0.02


def test_a_closed_form_head_whose_scores_are_not_finite_is_refused():
    bags, table = planted()
    outcome = outcome_of(table, "survival")
    split = rotated_blocks(outcome, repeats=1, seed=0)[0]
    bags[split.test[0]][:] = np.inf
    with pytest.raises(DataError, match="split 1: training diverged"):
        first_split(bags, outcome, split, only="extremes")
