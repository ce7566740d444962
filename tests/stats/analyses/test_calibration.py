import numpy as np
import pytest
from scipy.special import expit

from featcache_stats.analyses.calibration import calibrate
from featcache_stats.metrics.incidence import censoring_weights
from tests.stats.analyses.helpers import R, data, mgus


def gbsg():
    frame = data("gbsg")
    risk = expit(-1.5 + np.log(frame.nodes) + frame["size"] / 100)
    return frame.rfstime.to_numpy(float), frame.status.to_numpy(), 1826, risk.to_numpy()


def progression():
    time, status, spike = mgus()
    return time, status, 120, expit(-3.5 + spike)


@pytest.mark.parametrize(("name", "cohort"), [("survival", gbsg), ("competing", progression)])
def test_risks_at_a_horizon_match_r(name, cohort):
    time, status, horizon, risk = cohort()
    weights = censoring_weights(time, status, horizon)
    found = calibrate((status == 1) & (time <= horizon), risk, weights=weights, draws=10).columns()
    for measure, expected in R["calibration"][name].items():
        assert found[measure] == pytest.approx(expected, rel=1e-4), measure


def test_probabilities_match_r():
    frame = data("pbc", "hepato")
    found = calibrate((frame.hepato == 1).to_numpy(), expit(np.log(frame.bili.to_numpy()) - 0.2), draws=10)
    expected = R["calibration"]["binary"]
    assert found.intercept.value == pytest.approx(expected["intercept"])
    assert found.brier.value == pytest.approx(expected["brier"])
    assert found.ici == pytest.approx(expected["lowess_ici"], abs=0.01)  # rms smooths by lowess


def test_the_curve_follows_a_planted_bend():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.95, 4000)
    curve = calibrate(rng.random(4000) < risk**2, risk, draws=60).curve
    assert np.abs(curve.observed - curve.predicted**2).max() < 0.04
    assert ((curve.observed_low < curve.observed) & (curve.observed < curve.observed_high)).all()


def test_one_risk_for_everyone_is_no_better_than_the_null_model():
    found = calibrate(np.arange(100) < 30, np.full(100, 0.3), draws=10)
    assert [found.ici, found.intercept.value, found.scaled_brier.value] == pytest.approx([0, 0, 0], abs=1e-6)
