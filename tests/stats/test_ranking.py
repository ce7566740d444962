import numpy as np
import pytest

from featcache_stats.metrics import delong
from featcache_stats.ranking import rank_scores
from tests.stats.helpers import cohort, outcome_of


def test_delong_equals_its_definition_over_all_pairs():
    table = cohort(80)
    positive, first, second = table.mutated.to_numpy() == 1, table.score.round(1).to_numpy(), table.age.to_numpy()
    wins = [(np.sign(score[positive, None] - score[~positive]) + 1) / 2 for score in (first, second)]
    covariance = sum(np.cov([won.mean(axis) for won in wins]) / wins[0].shape[1 - axis] for axis in (0, 1))
    error = np.sqrt(np.array([1, -1]) @ covariance @ [1, -1])
    assert delong(positive, first, second) == pytest.approx((wins[0].mean() - wins[1].mean(), error))


def test_scores_are_ranked_with_paired_intervals_that_agree_with_delong():
    table = cohort(400)
    outcome = outcome_of(table, label="mutated")
    scores = {"blurred": table.score + table.noise, "sharp": table.score}
    plain = rank_scores(outcome, scores, external=True)
    difference, error = delong(outcome.values == 1, *(score.to_numpy() for score in scores.values()))
    assert plain.score.tolist() == ["sharp", "blurred"]
    assert plain.filter(like="difference").iloc[0].tolist() == [0, 0, 0]
    assert plain.filter(like="difference").iloc[1].tolist() == pytest.approx(
        difference + np.array([0, -1.96, 1.96]) * error, abs=0.005
    )
    wide = rank_scores(outcome, scores)
    assert (wide.value_high - wide.value_low).tolist() == pytest.approx(2**0.5 * (plain.value_high - plain.value_low))
