import numpy as np
import pytest

from featcache_stats.analyses.power import smallest_detectable
from featcache_stats.models.added_value import Rule
from featcache_stats.outcomes import survival_of

EXTERNAL = Rule(external=True, directed=True)


def cohort(rng, effect):
    age = rng.normal(size=300)
    score = 0.6 * age + 0.8 * rng.normal(size=300)
    death = rng.exponential(np.exp(-0.5 * age - effect * score))
    return survival_of(np.minimum(death, 0.6), death <= 0.6).model(), age[:, None], 10 * score


def detectable(family, covariates, score, rule):
    return smallest_detectable(family, family.fit(family.problem(covariates, score)), score, rule)


def test_the_smallest_detectable_effect_is_found_four_times_in_five():
    rng = np.random.default_rng(0)
    smallest = np.mean([detectable(*cohort(rng, 0), EXTERNAL).coefficient for _ in range(10)])
    assert smallest == pytest.approx(2.8 / np.sqrt(140 * 0.8**2), rel=0.05)  # Hsieh and Lavori's formula
    assert np.mean([EXTERNAL.test(*cohort(rng, smallest)).significant for _ in range(300)]) == pytest.approx(
        0.8, abs=0.07
    )


def test_cross_validation_costs_power_and_a_copy_has_none():
    family, age, score = cohort(np.random.default_rng(0), 0)
    within = detectable(family, age, score, Rule(external=False, directed=True))
    assert within.effect > detectable(family, age, score, EXTERNAL).effect > 1
    assert np.isnan(detectable(family, age, age[:, 0], EXTERNAL).effect)
