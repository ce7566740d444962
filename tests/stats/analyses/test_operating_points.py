import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr, ndtri
from sklearn.metrics import average_precision_score

from featcache_stats.analyses.operating_points import Target, at_target, at_threshold, precision_recall
from featcache_stats.common.errors import DataError
from featcache_stats.metrics.incidence import censoring_weights
from tests.stats.analyses.helpers import R, data

INTERVAL = ["value", "value_low", "value_high"]


@pytest.fixture(scope="module")
def liver():
    frame = data("pbc", "hepato")
    return (frame.hepato == 1).to_numpy(), frame.bili.to_numpy()


def test_a_fixed_threshold_matches_r(liver):
    point = at_threshold(*liver, 2)
    assert point.measures.measure.tolist() == ["threshold", "sensitivity", "specificity", "PPV", "NPV"]
    assert_allclose(point.measures[INTERVAL][1:], R["operating"]["at_2"], rtol=1e-9)
    assert point.confusion.iloc[:, 1:].to_numpy().tolist() == R["operating"]["confusion"]
    widths = [np.ptp(at_threshold(*liver, 2, widening=factor).measures[INTERVAL].iloc[1]) for factor in (1, 2**0.5)]
    assert widths[1] / widths[0] == pytest.approx(2**0.5, rel=0.02)


@pytest.mark.parametrize("target", [Target("sensitivity", 0.95), Target("specificity", 0.9)])
def test_a_picked_threshold_matches_proc(liver, target):
    assert_allclose(at_target(*liver, target, draws=50).measures.value[1:], R["operating"][target.measure], rtol=1e-9)


def test_a_target_that_is_met_exactly_is_not_overshot():
    happened = np.arange(40) >= 20
    assert at_target(happened, np.arange(40.0), Target("sensitivity", 0.95), draws=10).threshold == 21
    assert at_target(happened, np.arange(40.0), Target("specificity", 0.95), draws=10).threshold == 19
    with pytest.raises(DataError, match="only by calling nobody positive"):
        at_target(happened, -np.arange(40.0), Target("specificity", 0.99), draws=10)


def test_the_interval_allows_for_picking_the_threshold():
    rng = np.random.default_rng(0)
    happened = np.arange(400) < 100
    truth = ndtr(1.5 + ndtri(0.1))  # the specificity at a sensitivity of 0.9
    covered = []
    for _ in range(60):
        score = rng.normal(size=400) + 1.5 * happened
        picked = at_target(happened, score, Target("sensitivity", 0.9), draws=200)
        points = picked, at_threshold(happened, score, picked.threshold)
        covered.append([point.measures.value_low[2] <= truth <= point.measures.value_high[2] for point in points])
    allowing, ignoring = np.mean(covered, axis=0)
    assert allowing >= 0.88
    assert ignoring < 0.75


def test_censoring_weights_recover_the_uncensored_operating_point():
    rng = np.random.default_rng(0)
    score = rng.normal(size=40_000)
    death = rng.exponential(np.exp(-score))
    loss = rng.uniform(0, 1.5, len(score))
    weights = censoring_weights(np.minimum(death, loss), (death <= loss).astype(int), 1.0)
    seen = (death <= 1) & (death <= loss)
    expected = at_threshold(death <= 1, score, 0.3).measures.value
    assert_allclose(at_threshold(seen, score, 0.3, weights=weights).measures.value, expected, atol=0.01)
    expected = precision_recall(death <= 1, score).average_precision
    assert precision_recall(seen, score, weights=weights).average_precision == pytest.approx(expected, abs=0.01)


def test_the_precision_recall_curve_passes_through_the_operating_point(liver):
    at_2 = precision_recall(*liver).curve.set_index("threshold").loc[2]
    assert_allclose([at_2.recall, at_2.precision], np.array(R["operating"]["at_2"])[[0, 2], 0])
    assert precision_recall(*liver).average_precision == pytest.approx(average_precision_score(*liver))
