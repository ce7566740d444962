import numpy as np
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

from featcache_stats.models.families import family_of
from featcache_stats.models.out_of_bag import out_of_bag
from featcache_stats.resampling import resample
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort, outcome_of


def counts_of(patients, draws, seed=0):
    return resample(np.transpose, patients, draws=draws, seed=seed).T.astype(int)


def test_each_draw_equals_a_lifelines_loop():
    table = cohort(100)
    family, columns = family_of(outcome_of(table, **SURVIVAL)), ["age", "noise"]
    found = out_of_bag(family, [family.problem(table[columns].to_numpy())], draws=4, seed=0).values[0]
    for value, counts in zip(found, counts_of(100, 4), strict=True):
        drawn, left = table.loc[table.index.repeat(counts)], table[counts == 0]
        model = CoxPHFitter().fit(drawn[[*columns, "days", "dead"]].reset_index(drop=True), "days", "dead")
        assert value == pytest.approx(concordance_index(left.days, -model.predict_partial_hazard(left), left.dead))


def test_a_seed_gives_the_same_result_at_any_thread_count(monkeypatch):
    table = cohort(500)
    family = family_of(outcome_of(table, **SURVIVAL))

    def values(threads, seed):
        monkeypatch.setattr("featcache_stats.resampling.usable_cpus", lambda: threads)
        return out_of_bag(family, [family.problem(table[["age", "score"]].to_numpy())], draws=700, seed=seed).values

    assert np.array_equal(values(1, 0), values(5, 0))
    assert not np.array_equal(values(1, 0), values(1, 1))


@pytest.mark.parametrize("kind", ["survival", "binary"])
def test_draws_with_a_category_of_two_patients_are_kept_and_counted(kind):
    table = cohort(100)
    table.loc[:1, ["dead", "mutated", "days"]] = [0, 0, 2000]
    family = family_of(outcome_of(table, **OUTCOMES[kind]))
    drawn = out_of_bag(family, [family.problem(np.column_stack([table.age, table.index < 2]))], draws=300, seed=0)
    absent = (counts_of(100, 300)[:, :2].sum(axis=1) == 0).sum()
    assert (drawn.aliased, drawn.unbounded, drawn.undefined) == (absent, 300 - absent, 0)
    assert np.isfinite(drawn.values).all()


def test_a_duplicated_column_changes_no_draw():
    table = cohort()
    family = family_of(outcome_of(table, **SURVIVAL))
    problems = [family.problem(table[columns].to_numpy()) for columns in (["age", "noise"], ["age", "age", "noise"])]
    drawn = out_of_bag(family, problems, draws=200, seed=0)
    np.testing.assert_array_equal(*drawn.values)
    assert drawn.aliased == 200


def test_draws_that_leave_out_no_positive_are_counted():
    table = cohort(40).assign(mutated=[1, 1] + [0] * 38)
    family = family_of(outcome_of(table, label="mutated"))
    drawn = out_of_bag(family, [family.problem(table[["age"]].to_numpy())], draws=200, seed=0)
    assert drawn.undefined == (counts_of(40, 200)[:, :2] > 0).all(axis=1).sum() > 0
