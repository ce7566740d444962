import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter

from featcache_stats.models import codes, cox
from featcache_stats.models.terms import Term, log_odds, matrix
from featcache_stats.outcomes import survival_of
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort, outcome_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=8)


def family_of(outcome, strata=None):
    return outcome.stratified(strata).model()


def covariates(table):
    return np.column_stack([table.age, table.sex == "male", table.score])


def solve_draw(family, table, seed):
    """The solver's coefficients for one bootstrap draw, and that draw as a table of repeated rows."""
    counts = np.random.default_rng(seed).multinomial(len(table), np.ones(len(table)) / len(table))
    problem = family.problem(covariates(table))
    solution = problem.solve(counts[None].astype(float))
    return problem.to_original @ solution.coefficients[0], table.loc[table.index.repeat(counts)].reset_index()


def lifelines_fit(table, strata):
    frame = pd.DataFrame(covariates(table)).rename(columns=str).join(table[["days", "dead", *filter(None, [strata])]])
    return CoxPHFitter().fit(
        frame, "days", "dead", strata=strata, fit_options={"precision": 1e-12, "r_precision": 1e-14}
    )


@seeded
@given(st.integers(0, 10**6), st.sampled_from([30, 400]), st.sampled_from([None, "clinic"]))
def test_a_cox_draw_equals_lifelines_on_tied_times(seed, rounding, strata):
    table = cohort(90, seed).assign(days=lambda rows: rows.days // rounding)
    family = family_of(outcome_of(table, **SURVIVAL), table.set_index("patient_id")[strata] if strata else None)
    coefficients, drawn = solve_draw(family, table, seed)
    np.testing.assert_allclose(coefficients, lifelines_fit(drawn, strata).params_, atol=5e-5)


@seeded
@given(st.integers(0, 10**6))
@pytest.mark.parametrize(("kind", "model"), [("binary", sm.Logit), ("multiclass", sm.MNLogit), ("numeric", sm.OLS)])
def test_other_draws_equal_statsmodels(kind, model, seed):
    table = cohort(120, seed)
    (column,) = OUTCOMES[kind].values()
    coefficients, drawn = solve_draw(family_of(outcome_of(table, **OUTCOMES[kind])), table, seed)
    expected = model(drawn[column], sm.add_constant(covariates(drawn))).fit(disp=False).params
    np.testing.assert_allclose(coefficients, np.ravel(expected), atol=2e-4)


@pytest.mark.parametrize("strata", [None, "clinic"])
def test_the_cohorts_cox_model_equals_a_fresh_lifelines_fit(strata):
    table = cohort().assign(days=lambda rows: rows.days - 30)
    family = family_of(outcome_of(table, **SURVIVAL), table.set_index("patient_id")[strata] if strata else None)
    fit, expected = family.fit(family.problem(covariates(table))), lifelines_fit(table, strata)
    np.testing.assert_allclose(fit.coefficients, expected.params_, atol=1e-6)
    np.testing.assert_allclose(fit.errors, expected.standard_errors_, atol=1e-6)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood_)


@pytest.mark.parametrize(("kind", "model"), [("binary", sm.Logit), ("multiclass", sm.MNLogit), ("numeric", sm.OLS)])
def test_the_cohorts_other_models_equal_fresh_statsmodels_fits(kind, model):
    table, (column,) = cohort(), OUTCOMES[kind].values()
    family = family_of(outcome_of(table, **OUTCOMES[kind]))
    fit = family.fit(family.problem(covariates(table)))
    expected = model(table[column], sm.add_constant(covariates(table))).fit(disp=False)
    np.testing.assert_allclose(fit.coefficients, np.ravel(expected.params), atol=1e-6)
    np.testing.assert_allclose(fit.errors, np.ravel(getattr(expected, "HC3_se", expected.bse)), atol=1e-6)
    assert fit.log_likelihood == pytest.approx(expected.llf)


def test_predicted_risks_equal_lifelines():
    table, horizons = cohort(), np.array([300.0, 900.0])
    family, expected = family_of(outcome_of(table, **SURVIVAL)), lifelines_fit(table, None)
    predictors = covariates(table) @ expected.params_.to_numpy()
    surviving = expected.predict_survival_function(pd.DataFrame(covariates(table)).rename(columns=str), horizons)
    np.testing.assert_allclose(
        family.predict([(predictors, family.baseline(predictors))], horizons)[1], 1 - surviving.T
    )


def test_the_check_of_proportional_hazards_finds_an_effect_that_reverses():
    table = cohort(300, effect=0)
    table["days"] = np.random.default_rng(0).weibull(np.where(table.sex == "male", 0.5, 3))  # hazards that cross
    family = family_of(outcome_of(table, **SURVIVAL))
    design = np.column_stack([table.age, table.sex == "male"])
    steady, drifting = family.proportional_hazards(family.problem(design), [[0], [1]]).p_value
    assert drifting < 0.01 < steady


@pytest.mark.parametrize("kind", ["survival", "binary", "numeric"])
def test_a_copied_or_constant_column_gets_no_weight(kind):
    table = cohort()
    family = family_of(outcome_of(table, **OUTCOMES[kind]))
    fit = family.fit(family.problem(np.column_stack([table.age, 12 * table.age + 1, np.full(150, 0.1), np.ones(150)])))
    alone = family.fit(family.problem(table[["age"]].to_numpy()))
    assert fit.status[-4:].tolist() == [codes.ESTIMATED, *[codes.ALIASED] * 3]
    assert fit.coefficients[-4:] == pytest.approx([alone.coefficients[-1], 0, 0, 0])


@pytest.mark.parametrize("kind", ["survival", "binary"])
def test_a_perfect_score_is_flagged_and_keeps_its_sign(kind):
    table = cohort().assign(days=np.arange(150.0) ** 2)
    family = family_of(outcome_of(table, **OUTCOMES[kind]))
    perfect = -table.days if kind == "survival" else table.mutated + table.probability
    fit = family.fit(family.problem(np.empty((150, 0)), perfect.to_numpy()))
    assert fit.status[-1] == codes.UNBOUNDED
    assert fit.coefficients[-1] > 0
    assert np.isnan(fit.errors[-1])
    assert fit.log_likelihood > family.fit(family.problem(np.empty((150, 0)))).log_likelihood + 50


def test_the_reference_level_is_the_first_unless_it_is_rare():
    assert Term.of("x", pd.Series(["10"] * 30 + ["9"] * 10)).levels == ("9", "10")
    assert Term.of("x", pd.Series(["a"] * 2 + ["b"] * 10 + ["c"] * 30)).levels == ("c", "a", "b")


def test_a_spline_spans_the_natural_cubic_splines():
    from patsy import cr

    variables = cohort()[["noise"]]
    term = Term("noise").curved(variables.noise)
    inside = variables[variables.noise.between(term.knots[0], term.knots[-1])]
    ours = sm.add_constant(matrix([term], inside))
    theirs = np.asarray(cr(inside.noise, knots=term.knots[1:-1], lower_bound=term.knots[0], upper_bound=term.knots[-1]))
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-8)


@pytest.mark.parametrize("spike", [0, 4, 30])
def test_a_value_that_most_patients_have_gets_an_indicator_and_the_rest_a_spline(spike):
    values = pd.Series(np.r_[np.full(800, spike), np.random.default_rng(0).integers(1, 30, 200)], dtype=float)
    term = Term("nodes").curved(values)
    assert (term.spikes, len(term.knots)) == ((spike,), 5)
    curve = np.log1p(values) + 2 * (values == spike)
    assert sm.OLS(curve, sm.add_constant(term.columns(values))).fit().rsquared > 0.995


def test_a_number_with_few_values_can_take_any_curve():
    values = pd.Series([0.0] * 190 + [1, 2, 5] * 3)
    assert np.linalg.matrix_rank(sm.add_constant(Term("nodes").curved(values).columns(values))) == 4


def test_certainty_is_no_outlier_among_log_odds():
    assert log_odds(np.array([0, 0.2, 0.5, 1])) == pytest.approx(np.log([1 / 9, 1 / 4, 1, 9]))


@pytest.mark.parametrize(("patient", "age"), [("first", 99_999), ("last", -99_999)])
def test_an_outlier_that_agrees_with_the_model_changes_no_cox_fit(patient, age):
    """A patient who is certain to die first, or to outlive all, adds nothing to the partial likelihood."""
    table = cohort()
    outlier = table.iloc[:1].assign(patient_id="Z", age=age, days=1 if patient == "first" else 9999)
    both = pd.concat([table, outlier.assign(dead=int(patient == "first"))], ignore_index=True)
    family = family_of(outcome_of(both, **SURVIVAL))
    problem = family.problem(covariates(both))
    fit = family.fit(problem)
    expected = lifelines_fit(table, None)
    np.testing.assert_allclose(fit.coefficients, expected.params_, atol=1e-6)
    np.testing.assert_allclose(fit.errors, expected.standard_errors_, rtol=1e-4)
    plain = family_of(outcome_of(table, **SURVIVAL))
    drift = plain.proportional_hazards(plain.problem(covariates(table)), [[0], [1], [2]]).chi_squared
    np.testing.assert_allclose(family.proportional_hazards(problem, [[0], [1], [2]]).chi_squared, drift, rtol=5e-3)


def test_a_rare_and_deadly_category_is_not_taken_for_separation():
    rare = np.isin(np.arange(2000), [0, 1, 2, 3, 5, 6, 7, 8, 9, 10])[:, None].astype(float)
    family = survival_of(np.arange(2000), np.ones(2000)).model()
    fit = family.fit(family.problem(rare))
    assert (fit.coefficients[0], fit.errors[0]) == pytest.approx((8.560677, 1.079449), abs=1e-5)  # by R's coxph


def test_a_cumulative_incidence_barely_moves_when_event_times_are_thinned(monkeypatch):
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(2, 600))
    times = rng.exponential(np.exp(-predictors))
    families = [survival_of(times.min(axis=0), times.argmin(axis=0) == cause).model() for cause in range(2)]
    causes = [(own, family.baseline(own)) for own, family in zip(predictors, families, strict=True)]
    exact = families[0].predict(causes, np.array([0.1, 1]))[1]
    monkeypatch.setattr(cox, "MOST_EVENT_TIMES", 200)
    thinned = families[0].predict(causes, np.array([0.1, 1]))[1]
    assert 0 < np.abs(thinned - exact).mean() < 1e-3
