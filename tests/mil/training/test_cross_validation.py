from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.planted import planted_bags
from featcache.mil.data.bags import MemoryBags
from featcache.mil.heads.registry import HEADS
from featcache.mil.training.cross_validation import TrainingTask, fit_group, fit_splits, groups
from featcache.mil.training.presets import head_configs
from featcache_stats.common.errors import DataError
from featcache_stats.splits import rotated_blocks
from tests.mil.helpers import OUTCOMES, cross_validate, outcome_of, planted

GOOD = {"survival": 0.75, "binary": 0.85, "multiclass": 0.8, "numeric": 0.7}


def pooled_scores(bags, outcome, head, *, repeats=1, seed=0, **settings):
    splits = rotated_blocks(outcome, repeats=repeats, seed=seed)
    return cross_validate(bags, outcome, splits, head=head, seed=seed, **settings)


def task_for(outcome, head, *candidates):
    short = {"hidden": 16, "epochs": 6, "epoch_steps": None, "patience": 2, "learning_rate": 0.003}
    configs = [head_configs(HEADS[head], short | each, {})[0] for each in candidates or [{}]]
    return TrainingTask.of(HEADS[head], outcome, configs, seed=0)


def numbered(outcome):
    return dict(enumerate(rotated_blocks(outcome, repeats=1, seed=0), 1))


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("head", HEADS)
def test_every_head_learns_every_outcome(head, kind):
    bags, table = planted(96, patches=8, width=4)
    outcome = outcome_of(table, kind)
    # One ridge step ranks the middle class poorly: across seeds, `extremes` has 0.79 to 0.87.
    good = 0.75 if (head, kind) == ("extremes", "multiclass") else GOOD[kind]
    assert outcome.metric(pooled_scores(bags, outcome, head)) > good


@pytest.mark.parametrize("kind", ["survival", "binary"])
@pytest.mark.parametrize(
    "head", ["mean", *(pytest.param(each, marks=pytest.mark.slow) for each in ("linear", "abmil"))]
)
def test_noise_scores_one_half_on_average(head, kind):
    found = []
    for seed in range(40):
        bags, table = planted(80, patches=4, strength=0, seed=seed)
        outcome = outcome_of(table, kind)
        found.append(
            outcome.metric(
                pooled_scores(
                    bags, outcome, head, seed=seed, hidden=16, patience=3, epochs=1 if head == "linear" else 12
                )
            )
        )
    assert np.mean(found) == pytest.approx(0.5, abs=0.03)  # about 2.5 standard errors


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_splits_test_outcomes_change_none_of_its_scores(kind):
    bags, table = planted()
    outcome = outcome_of(table, kind)
    splits = numbered(outcome)
    values = outcome.values.copy()
    values[splits[1].test] = outcome.values[splits[1].train[:1]]
    candidates = [{"learning_rate": rate, "patches": 4, "dropout": 0.2} for rate in (1e-3, 3e-2)]
    before, after = (
        {
            model.number: model.test_scores
            for model in fit_splits(task_for(each, "abmil", *candidates), MemoryBags.of(bags), splits)
        }
        for each in (outcome, replace(outcome, values=values))
    )
    assert np.array_equal(before[1], after[1])
    assert not np.allclose(before[2], after[2])


def test_a_splits_test_features_reach_neither_its_weights_nor_its_scaling():
    bags, table = planted()
    outcome = outcome_of(table, "survival")
    split = numbered(outcome)[1]
    changed = [bag * 50 + 9 if place in split.test else bag for place, bag in enumerate(bags)]
    before, after = (
        fit_group(task_for(outcome, "mean"), MemoryBags.of(each), {1: split})[0] for each in (bags, changed)
    )
    torch.testing.assert_close(before.weights, after.weights, rtol=0, atol=0)


@pytest.mark.parametrize("head", [name for name, spec in HEADS.items() if not spec.solved])
def test_a_split_ends_the_same_alone_as_in_a_group(head):
    bags, table = planted()
    outcome = outcome_of(table, "survival")
    task, splits = task_for(outcome, head, {"patches": 8, "dropout": 0.2, "batch_size": 8}), numbered(outcome)
    assert groups(task, MemoryBags.of(bags), splits) == [splits]
    for model in fit_group(task, MemoryBags.of(bags), splits):
        (alone,) = fit_group(task, MemoryBags.of(bags), {model.number: splits[model.number]})
        assert alone.curve.validation == pytest.approx(model.curve.validation, abs=1e-4)
        assert alone.test_scores == pytest.approx(model.test_scores, abs=1e-3)


@pytest.mark.parametrize("head", ["linear", "mean", "abmil"])
def test_the_scale_of_the_features_does_not_matter(head):
    bags, table = planted()
    outcome, scales = outcome_of(table, "binary"), 10.0 ** np.arange(-4, 4)
    scaled = [np.c_[(bag + np.float32(5)) * scales].astype(np.float32) for bag in bags]
    expected = pooled_scores(bags, outcome, head, epochs=2)
    assert pooled_scores(scaled, outcome, head, epochs=2) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_constant_features_give_finite_scores(kind):
    bags, table = planted()
    constant = [np.full_like(bag, 0.1) for bag in bags]
    assert np.isfinite(pooled_scores(constant, outcome_of(table, kind), "abmil", epochs=2)).all()


def test_probabilities_match_the_share_of_positives_although_classes_are_weighted():
    bags, table = planted(400, patches=4, strength=0.3)
    table["mutant"] = (table["size"] > 62).astype(int)
    outcome = outcome_of(table, "binary")
    assert outcome.values.mean() < 0.15
    assert pooled_scores(bags, outcome, "mean").mean() == pytest.approx(outcome.values.mean(), abs=0.03)


def test_max_predicts_the_right_level_on_bags_far_longer_than_its_samples():
    bags, table = planted(64, patches=1000, strength=1)
    outcome = outcome_of(table, "numeric")
    scores = pooled_scores(bags, outcome, "max", patches=4, validation_patches=4, epochs=40, hidden=16)
    assert scores.mean() == pytest.approx(outcome.values.mean(), abs=2)


def test_no_model_learns_to_look_away_from_a_few_plain_patches():
    bags, table = planted(64, patches=40, strength=0)
    for bag, positive in zip(bags, table["mutant"], strict=True):
        bag[:2, 0] += 8 * positive
    outcome = outcome_of(table, "binary")
    splits = dict(enumerate(rotated_blocks(outcome, repeats=2, seed=0), 1))
    task = task_for(outcome, "abmil", {"hidden": 64, "epochs": 25, "patience": 12})
    for model in fit_splits(task, MemoryBags.of(bags), splits):
        assert outcome.take(splits[model.number].test).metric(model.test_scores) > 0.85


@pytest.mark.slow
def test_abmil_finds_a_signal_in_1_percent_of_the_patches_where_the_mean_does_not():
    bags = list(planted_bags(120, patches=400, width=16, distance=7, stain=0.2))
    outcome = outcome_of(planted(120)[1].assign(mutant=np.arange(120) % 2), "binary")
    assert outcome.metric(pooled_scores(bags, outcome, "abmil")) > 0.95
    assert outcome.metric(pooled_scores(bags, outcome, "mean")) < 0.7


@pytest.mark.slow
def test_abmil_reaches_093_on_musk1(shared_data):
    rows = pd.read_csv(shared_data / "mil/musk1.csv", header=None).groupby(1)
    outcome = outcome_of(planted(92)[1].assign(mutant=rows[0].max().to_numpy()), "binary")
    bags = [bag.iloc[:, 2:].to_numpy(np.float16) for _, bag in rows]
    assert outcome.metric(pooled_scores(bags, outcome, "abmil", repeats=8)) >= 0.93


def test_each_split_keeps_the_candidate_and_the_epoch_with_its_least_validation_loss():
    bags, table = planted()
    outcome = outcome_of(table, "numeric")
    candidates, splits = [{"learning_rate": rate, "epochs": 30} for rate in (1e-6, 3e-2, 1e-5)], numbered(outcome)
    for model in fit_group(task_for(outcome, "mean", *candidates), MemoryBags.of(bags), splits):
        split = splits[model.number]
        error = np.mean((model.validation_scores - outcome.values[split.validation]) ** 2)
        assert model.candidate == 1
        assert error / outcome.values[split.train].var() == pytest.approx(min(model.curve.validation), rel=1e-3)
        assert len(model.curve.validation) == min(30, model.curve.best_epoch + 3)


def test_patience_is_short_once_the_classes_are_separated_unless_the_user_set_it():
    bags, table = planted(strength=0)
    outcome = outcome_of(table, "binary")
    bags = MemoryBags.of([bag + np.float16(3) * int(label) for bag, label in zip(bags, outcome.values, strict=True)])
    for stated, waits in (({}, 4), ({"patience": 12}, 12)):
        configs = head_configs(HEADS["max"], {"batch_size": 4, "hidden": 8, "learning_rate": 0.5, **stated}, {})
        (model,) = fit_group(TrainingTask.of(HEADS["max"], outcome, configs, 0), bags, {1: numbered(outcome)[1]})
        assert len(model.curve.validation) - 1 - model.curve.best_epoch == waits


def test_linear_is_scikit_learns_ridge_regression():
    bags, table = planted()
    outcome, means = outcome_of(table, "numeric"), np.array([bag.mean(0, dtype=float) for bag in bags])
    split = numbered(outcome)[1]
    ridge = make_pipeline(StandardScaler(), Ridge(alpha=0.1 * len(split.train) / 2))
    expected = ridge.fit(means[split.train], outcome.values[split.train]).predict(means[split.test])
    found = cross_validate(bags, outcome, [split], head="linear", l2=0.1)[split.test]
    assert found == pytest.approx(expected, abs=0.3)  # of an outcome whose standard deviation is 10


def test_divergence_is_an_error_and_never_a_score():
    bags, table = planted()
    with pytest.raises(DataError, match="diverged; lower `learning_rate`"):
        pooled_scores(bags, outcome_of(table, "numeric"), "mean", learning_rate=1e30, epochs=2)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("head", HEADS)
def test_a_gpu_gives_the_scores_of_the_cpu(head, kind):
    bags, table = planted()
    outcome = outcome_of(table, kind)
    # In one batch of all patients a centred outcome's gradient is rounding error, which Adam makes a full step.
    task, splits = task_for(outcome, head, {"epochs": 1, "dropout": 0.2, "batch_size": 8}), numbered(outcome)
    splits = groups(task, MemoryBags.of(bags), splits)[0]
    cpu, gpu = (fit_group(task, MemoryBags.of(bags, torch.device(each)), splits)[0] for each in ("cpu", "cuda"))
    assert gpu.test_scores == pytest.approx(cpu.test_scores, abs=0.02)
