import numpy as np
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.linear_model import LinearRegression

from featcache_stats.models.bootstrap import refit
from featcache_stats.resampling import resample
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort, outcome_of


def refitted(outcome, *designs, draws, seed=0):
    family = outcome.model()
    problems = [family.problem(np.asarray(design, float)) for design in designs]
    return refit(family, outcome.weighted_metric, problems, draws=draws, seed=seed)


def counts_of(patients, draws, seed=0):
    return resample(np.transpose, patients, draws=draws, seed=seed).T.astype(int)


def test_each_draw_equals_a_lifelines_loop():
    table = cohort(100)
    outcome = outcome_of(table, **SURVIVAL)
    columns = ["age", "noise"]
    found = refitted(outcome, table[columns], draws=4, seed=0).out_of_bag[0]
    for value, counts in zip(found, counts_of(100, 4), strict=True):
        drawn, left = table.loc[table.index.repeat(counts)], table[counts == 0]
        model = CoxPHFitter().fit(drawn[[*columns, "days", "dead"]].reset_index(drop=True), "days", "dead")
        assert value == pytest.approx(concordance_index(left.days, -model.predict_partial_hazard(left), left.dead))


def test_a_seed_gives_the_same_result_at_any_thread_count(monkeypatch):
    table = cohort(500)
    outcome = outcome_of(table, **SURVIVAL)

    def values(threads, seed):
        monkeypatch.setattr("featcache_stats.resampling.usable_cpus", lambda: threads)
        return refitted(outcome, table[["age", "score"]], draws=700, seed=seed).out_of_bag

    assert np.array_equal(values(1, 0), values(5, 0))
    assert not np.array_equal(values(1, 0), values(1, 1))


@pytest.mark.parametrize("kind", ["survival", "binary"])
def test_draws_with_a_category_of_two_patients_are_kept_and_counted(kind):
    table = cohort(100)
    table.loc[:1, ["dead", "mutated", "days"]] = [0, 0, 2000]
    outcome = outcome_of(table, **OUTCOMES[kind])
    drawn = refitted(outcome, np.column_stack([table.age, table.index < 2]), draws=300, seed=0)
    absent = (counts_of(100, 300)[:, :2].sum(axis=1) == 0).sum()
    assert (drawn.aliased, drawn.unbounded, drawn.undefined) == (absent, 300 - absent, 0)
    assert np.isfinite(drawn.out_of_bag).all()


def test_a_duplicated_column_changes_no_draw():
    table = cohort()
    outcome = outcome_of(table, **SURVIVAL)
    drawn = refitted(outcome, table[["age", "noise"]], table[["age", "age", "noise"]], draws=200, seed=0)
    np.testing.assert_array_equal(*drawn.out_of_bag)
    assert drawn.aliased == 200


def test_draws_that_leave_out_no_positive_are_counted():
    table = cohort(40).assign(mutated=[1, 1] + [0] * 38)
    outcome = outcome_of(table, label="mutated")
    drawn = refitted(outcome, table[["age"]], draws=200, seed=0)
    assert drawn.undefined == (counts_of(40, 200)[:, :2] > 0).all(axis=1).sum() > 0


def test_the_corrected_gain_equals_a_plain_loop():
    table = cohort(80)
    designs = (["age"], ["age", "score", "noise"])

    def gain(fitted_on, scored_on):
        models = [LinearRegression().fit(fitted_on[columns], fitted_on.purity) for columns in designs]
        without, with_score = (model.score(scored_on[model.feature_names_in_], scored_on.purity) for model in models)
        return with_score - without

    draws = [table.loc[table.index.repeat(counts)] for counts in counts_of(80, 12)]
    in_draw = np.array([gain(drawn, drawn) for drawn in draws])
    optimism = np.mean(in_draw - [gain(drawn, table) for drawn in draws])
    refits = refitted(outcome_of(table, target="purity"), *(table[columns] for columns in designs), draws=12)
    plain = refits.corrected([-1, 1], 1)
    assert plain.value == pytest.approx(gain(table, table) - optimism)
    assert [plain.low, plain.high] == pytest.approx(np.quantile(in_draw, [0.025, 0.975]) - optimism)
    assert refits.corrected([-1, 1], 2).high - plain.value == pytest.approx(2 * (plain.high - plain.value))
