import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from sklearn import metrics as reference

from featcache_stats import metrics
from tests.stats.helpers import SURVIVAL, cohort, outcome_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)


@seeded
@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(2, 40))
def test_c_index_equals_lifelines_on_repeated_patients_with_ties(seed, times, risks):
    rng = np.random.default_rng(seed)
    time, event = rng.integers(times, size=60).astype(float), rng.random(60) < 0.5
    risk, counts = rng.integers(risks, size=(2, 60)).astype(float), rng.integers(3, size=(2, 60))
    drawn = [np.repeat(np.arange(60), draw) for draw in counts]
    expected = [concordance_index(time[rows], -one[rows], event[rows]) for one, rows in zip(risk, drawn, strict=True)]
    assert metrics.c_index(time, event, risk, counts) == pytest.approx(expected)


def test_a_perfect_risk_score_has_a_c_index_of_one():
    outcome = outcome_of(cohort(), **SURVIVAL)
    assert outcome.metric(-outcome.time + 0.5 * outcome.event) == 1


def test_only_pairs_within_a_stratum_count():
    time, risk = np.array([1.0, 2, 3, 4]), np.array([1.0, 0, 9, 8])
    assert metrics.c_index(time, time > 0, risk, np.ones((1, 4)), np.array([0, 0, 1, 1])) == [1]


def test_a_metric_without_pairs_or_with_a_missing_score_is_nan():
    assert np.isnan(metrics.c_index(np.arange(3.0), np.zeros(3, bool), np.arange(3.0), np.ones((1, 3))))
    assert np.isnan(metrics.auc(np.array([False, True]), np.array([0, np.nan]), np.ones((1, 2))))
    assert np.isnan(metrics.r_squared(np.arange(3.0), np.arange(3.0), np.array([[0.0, 1, 0]])))


@seeded
@given(st.integers(0, 10**6))
def test_other_metrics_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    label, called, weights = np.arange(50) % 3, rng.integers(3, size=50), rng.integers(1, 4, size=(1, 50))
    scores, tied, given_weights = rng.dirichlet([1, 1, 1], 50), rng.integers(5, size=50), {"sample_weight": weights[0]}
    found = metrics.class_metrics(label, called, 3, weights)
    pairs = [
        (metrics.auc(label == 0, tied, weights), reference.roc_auc_score(label == 0, tied, **given_weights)),
        (
            metrics.macro_auc(label, scores, weights),
            reference.roc_auc_score(label, scores, multi_class="ovr", **given_weights),
        ),
        (metrics.r_squared(scores[:, 0], tied, weights), reference.r2_score(scores[:, 0], tied, **given_weights)),
        (found["uar"], reference.balanced_accuracy_score(label, called, **given_weights)),
        (found["f1"], reference.f1_score(label, called, average="macro", **given_weights)),
        (found["accuracy"], reference.accuracy_score(label, called, **given_weights)),
    ]
    for ours, theirs in pairs:
        assert ours[0] == pytest.approx(theirs)
