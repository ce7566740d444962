import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from featcache_stats.analyses.imputation import impute, pooled_coefficients, rubin
from featcache_stats.common.errors import DataError
from featcache_stats.models.terms import Term
from featcache_stats.outcomes import numeric_of, survival_of
from tests.stats.analyses.helpers import R, data


def test_rubins_rules_match_mice():
    pooled = rubin(np.array([0.5, 0.8, 0.6, 0.7, 0.45]), np.array([0.2, 0.25, 0.22, 0.21, 0.3]), complete_df=46)
    assert_allclose([pooled.estimate, pooled.error, pooled.degrees_of_freedom], R["imputation"]["rubin"])


def test_a_cox_model_of_imputed_covariates_agrees_with_mice():
    frame = data("pbc")
    outcome = survival_of(frame.time, frame.status == 2)
    score = np.log(frame.bili.to_numpy())
    variables = pd.DataFrame({"age": frame.age, "log(copper) ~ x": np.log(frame.copper)})
    for name in ("stage", "ascites"):
        variables[name] = frame[name].map("{:g}".format, na_action="ignore")
    copies = impute(outcome, variables, score[:, None], imputations=12, seed=0)
    for name, values in variables.items():
        assert copies[-1][name][values.notna()].equals(values.dropna())
        assert set(copies[-1][name]) == set(values.dropna())
    pooled = pooled_coefficients(outcome, [Term.of(*column) for column in variables.items()], copies, score)
    errors = np.array(R["imputation"]["errors"])
    assert (np.abs(np.array([one.estimate for one in pooled]) - R["imputation"]["estimates"]) < errors / 2).all()
    assert_allclose([one.error for one in pooled], errors, rtol=0.2)


def test_the_seed_fixes_the_copies_and_an_empty_covariate_is_named():
    rng = np.random.default_rng(0)
    outcome = numeric_of(rng.normal(size=40))
    variables = pd.DataFrame({"size": np.r_[rng.normal(size=30), [np.nan] * 10], "constant": "a"})
    first, again, other = (impute(outcome, variables, np.ones((40, 1)), imputations=2, seed=seed) for seed in (0, 0, 1))
    assert first[1].equals(again[1])
    assert not first[1].equals(other[1])
    assert not first[1].equals(first[0])
    with pytest.raises(DataError, match='a value of "grade", and 0 have one'):
        impute(outcome, variables.assign(grade=np.nan), np.ones((40, 1)), imputations=2, seed=0)
