import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight
from statsmodels.duration.hazard_regression import PHReg

from featcache.mil.training.objectives import CoxObjective, CrossEntropyObjective, SquaredErrorObjective
from tests.mil.helpers import outcome_of, planted


def survival(time, event):
    table = pd.DataFrame({"patient_id": [f"p{each:03}" for each in range(len(time))], "days": time, "dead": event})
    return CoxObjective(outcome_of(table, "survival"))


def loss_of(objective, outputs, *, patients=None, balanced=True):
    patients = torch.arange(len(outputs))[None] if patients is None else torch.tensor([patients])
    outputs = torch.tensor(outputs, dtype=torch.float32).view(1, len(outputs), -1).requires_grad_()
    value = objective.loss(patients, balanced=balanced)(outputs, patients)
    value.backward()
    return value.item(), outputs.grad.flatten().numpy()


@pytest.mark.parametrize(("times", "event_rate"), [(1000, 0.6), (4, 0.6), (1, 0.5), (1, 1.0), (10, 0.03)])
@pytest.mark.parametrize("seed", range(3))
def test_cox_loss_and_gradient_equal_statsmodels_efron(times, event_rate, seed):
    rng = np.random.default_rng(seed)
    time, risk = rng.integers(1, times + 1, 100), rng.standard_normal(100)
    event = (rng.permutation(100) < 100 * event_rate).astype(int)
    reference = PHReg(time, risk[:, None], status=event, ties="efron")
    value, gradient = loss_of(survival(time, event), risk)
    assert value == pytest.approx(-reference.loglike(np.ones(1)) / event.sum(), rel=1e-5)
    assert gradient @ risk == pytest.approx(-reference.score(np.ones(1))[0] / event.sum(), rel=1e-3, abs=1e-4)


def test_a_batch_with_no_event_has_no_loss_and_no_gradient():
    value, gradient = loss_of(survival([1, 2, 3, 4], [0, 0, 0, 1]), [0.5, -1.0, 2.0], patients=[0, 1, 2])
    assert value == 0
    assert not gradient.any()


def test_extreme_risks_stay_finite():
    value, gradient = loss_of(survival([1, 2, 2, 4], [1, 1, 1, 1]), [500.0, -500.0, 0.0, -900.0])
    assert np.isfinite([value, *gradient]).all()


def test_a_higher_risk_for_those_who_die_first_is_the_lower_loss():
    objective = survival([1, 2, 3], [1, 1, 1])
    assert loss_of(objective, [2.0, 1.0, 0.0])[0] < loss_of(objective, [0.0, 1.0, 2.0])[0]


def test_a_constant_added_to_a_model_leaves_its_standardised_risks_unchanged():
    objective, risks = survival([1, 2, 3], [1, 1, 1]), torch.tensor([[[0.5], [-1.0], [2.0]]])
    both = torch.cat([risks, 4 * risks + 30])
    shift, scale = objective.rescaling(None, both, balanced=True)
    first, second = both * scale + shift
    torch.testing.assert_close(first, second)
    assert (first.mean().item(), first.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-6)


def test_a_model_that_gives_everyone_one_risk_gives_zeros():
    shift, scale = survival([1, 2], [1, 1]).rescaling(None, torch.full((1, 5, 1), 0.3), balanced=True)
    assert (shift.item(), scale.item()) == (0, 0)


@pytest.mark.parametrize("balanced", [True, False])
def test_cross_entropy_equals_scikit_learn(balanced):
    outcome = outcome_of(planted()[1], "multiclass")
    logits = torch.randn(len(outcome), 3, generator=torch.Generator().manual_seed(0)).double()
    weights = compute_sample_weight("balanced" if balanced else None, outcome.values)
    expected = log_loss(outcome.values, logits.softmax(1), sample_weight=weights)
    assert loss_of(CrossEntropyObjective(outcome), logits.numpy(), balanced=balanced)[0] == pytest.approx(
        expected, rel=1e-5
    )


def test_an_undecided_weighted_model_gives_the_share_of_positives_in_training():
    outcome = outcome_of(planted()[1], "binary")
    shift, _ = CrossEntropyObjective(outcome).rescaling(torch.arange(30)[None], torch.zeros(1, 5, 2), balanced=True)
    assert CrossEntropyObjective.scores(shift).item() == pytest.approx(outcome.values[:30].mean())


@pytest.mark.parametrize(("spread", "expected"), [(0.01, 0.4), (3.0, 3.0)])
def test_a_timid_classifier_is_stretched_so_that_the_class_shares_do_not_rank_the_patients(spread, expected):
    objective, outputs = (
        CrossEntropyObjective(outcome_of(planted()[1], "binary")),
        torch.tensor([[[5, 6 - spread], [5, 6 + spread]]]),
    )
    shift, scale = objective.rescaling(torch.arange(30)[None], outputs, balanced=False)
    log_odds = CrossEntropyObjective.scores(outputs * scale + shift).logit().flatten()
    assert log_odds.tolist() == pytest.approx([1 - expected, 1 + expected], abs=1e-3)


def test_predicting_the_training_mean_has_a_squared_error_of_one():
    assert loss_of(SquaredErrorObjective(outcome_of(planted()[1], "numeric")), np.zeros(48))[0] == pytest.approx(1)
