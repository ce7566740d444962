"""Percentiles and unfamiliar bags, on synthetic data whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from featcache.mil.runs.familiarity import Familiarity
from featcache.mil.runs.percentiles import ScoreDistribution


@pytest.mark.parametrize("averaged", [1, 4, 32])
def test_percentiles_are_uniform_however_many_models_are_averaged(averaged):
    rng = np.random.default_rng(0)
    by_model = rng.normal(size=(4000, 1)) + rng.normal(size=(4000, 2))
    single = pd.Series(by_model.ravel(), np.repeat(np.arange(4000), 2))
    distribution = ScoreDistribution.of(by_model[:, 0], single, models=1, probabilities=False)
    truth = rng.normal(size=20_000)
    scores = truth + rng.normal(size=20_000) / np.sqrt(averaged)
    percentiles = distribution.percentiles(scores, averaged)
    np.testing.assert_allclose(np.percentile(percentiles, [2, 10, 50, 90, 98]), [2, 10, 50, 90, 98], atol=1.5)
    # The truth has the slope 1/2 on one model's score, and must have it on the equivalents too.
    assert np.polyfit(distribution.equivalents(scores, averaged), truth, 1)[0] == pytest.approx(0.5, abs=0.03)


def test_scores_that_are_all_alike_are_in_the_middle():
    distribution = ScoreDistribution.of(np.zeros(9), pd.Series(np.zeros(9)), models=1, probabilities=False)
    assert distribution.percentiles([0.0], 4).tolist() == [50]


@pytest.mark.parametrize(("patients", "width"), [(12, 1536), (40, 1536), (100, 4)])
def test_few_patients_of_any_width_raise_few_false_alarms(patients, width):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(30, width)) / np.arange(1, 31)[:, None]

    def bags(count, shift=0.0):
        factors = rng.normal(size=(count, 1, 30)) + rng.normal(size=(count, 16, 30))
        return list(factors @ loadings + 0.3 * rng.normal(size=(count, 16, width)) + shift)

    familiarity = Familiarity.fit(bags(patients))
    assert familiarity.unfamiliar(bags(150)).mean() <= 0.05
    assert familiarity.unfamiliar(bags(30, shift=4 * rng.choice([-1, 1], width))).mean() >= 0.9
    assert familiarity.means.axes.shape[-1] <= patients // 4


def test_probabilities_near_certainty_are_still_told_apart():
    rng = np.random.default_rng(0)
    by_model = expit(rng.choice([-12, 12], (2000, 1)) + 2 * rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 2)))
    single = pd.Series(by_model.ravel(), np.repeat(np.arange(2000), 2))
    distribution = ScoreDistribution.of(by_model[:, 0], single, models=1, probabilities=True)
    percentiles = distribution.percentiles(by_model[:, 1], 1)
    np.testing.assert_allclose(np.percentile(percentiles, [10, 33, 67, 90]), [10, 33, 67, 90], atol=3)
