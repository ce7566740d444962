import numpy as np
import pandas as pd
import pytest

from featcache_stats.api import compare_clinical
from featcache_stats.common.errors import DataError, UsageError
from tests.stats.analyses.helpers import R, data
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort

BINARY = OUTCOMES["binary"]


def compare(out, table, **options):
    return compare_clinical(table=table, out=out, **{"scores": "score", "bootstrap": 40} | options)


def point_of(result):
    return result.tables["operating_point"].set_index("measure").value


@pytest.mark.parametrize("outcome", [BINARY, pytest.param(SURVIVAL, marks=pytest.mark.slow)])
def test_a_threshold_is_picked_here_and_locked_for_an_external_cohort(tmp_path, outcome):
    development = compare(tmp_path / "a", cohort(), sensitivity=0.9, **outcome)
    assert 0.9 <= point_of(development).sensitivity < 0.93
    assert "picked here for a sensitivity of 0.9" in development.report.read_text()
    assert any(name.startswith("precision-recall") for name in development.figures)

    table = cohort(seed=1, prefix="Q")
    external = compare(tmp_path / "b", table, reference=tmp_path / "a", sensitivity=0.9)
    threshold = point_of(development).threshold
    assert point_of(external).threshold == threshold
    if outcome is BINARY:
        expected = pd.crosstab(table.mutated == 0, table.score < threshold).to_numpy()
        assert external.tables["confusion"].iloc[:, 1:].to_numpy().tolist() == expected.tolist()
    with pytest.raises(UsageError, match="would pick a threshold in the external cohort"):
        compare(tmp_path / "c", table, reference=tmp_path / "a", specificity=0.9)


def test_the_arms_of_the_colon_trial(tmp_path):
    table = data("colon", "nodes").query("etype == 2").assign(score=lambda frame: np.log1p(frame.nodes))
    options = {"time": "time", "event": "status", "covariates": "age", "external": True}
    result = compare(tmp_path, table[["id", "time", "status", "age", "rx", "score"]], subgroup="rx", **options)
    arms = pd.read_csv(tmp_path / "tables/subgroups.csv", index_col="level")
    assert arms.effect.to_dict() == pytest.approx({arm: row[0] for arm, row in R["subgroups"]["effects"].items()})
    assert arms.interaction_p.tolist() == pytest.approx([R["subgroups"]["cox"]] * 3)
    assert {"subgroups-rx", "kaplan-meier-score"} <= set(result.figures)

    ratios = result.tables["hazard_ratios"].query("variable == 'score'")
    assert ratios.covariates.tolist() == ["none"] * 3 + ["age"] * 3
    assert ratios.hazard_ratio[:3].is_monotonic_increasing
    assert result.tables["survival"].query("variable == 'score'").risk.is_monotonic_increasing
    risks = result.tables["patient_risks"]
    assert len(risks) == len(table)
    assert risks.filter(regex="^risk").mean().tolist() == pytest.approx(
        result.tables["calibration"].predicted[:1].tolist()
    )


@pytest.mark.parametrize(
    "kind", ["numeric", *(pytest.param(kind, marks=pytest.mark.slow) for kind in list(OUTCOMES)[:3])]
)
def test_imputation_keeps_every_patient_in_the_test_and_no_imputed_value_in_a_prediction(tmp_path, kind):
    table = cohort(200)
    table.loc[:39, "age"] = np.nan
    table.loc[30:59, "clinic"] = None
    options = {"covariates": ["sex", "age+clinic"], "subgroup": "sex", **OUTCOMES[kind]}
    plain = compare(tmp_path / "plain", table, **options)
    pooled = compare(tmp_path / "pooled", table, impute=5, **options)
    assert plain.table.n.tolist() == [200, 200, 140]
    assert pooled.table.n.tolist() == [200, 200, 200]
    assert pooled.verdict == "adds"
    assert "covariates imputed for 60" in pooled.finding
    assert pooled.tables["exclusions"].empty
    (line,) = pooled.tables["imputation"].itertuples()
    assert line.complete_p_value == plain.p_value
    assert line.p_value == pooled.p_value
    errors = [result.tables["coefficients"].standard_error.iloc[-1] for result in (plain, pooled)]
    assert errors[1] < errors[0]
    pd.testing.assert_frame_equal(pooled.tables["patient_risks"], plain.tables["patient_risks"])


def test_a_result_that_shows_nothing_says_what_could_have_been_detected(tmp_path):
    result = compare(tmp_path, cohort(), scores="noise", covariates="age", **OUTCOMES["numeric"])
    assert f"with 80% power is {result.tables['power'].effect.iloc[-1]:.3g}." in result.finding


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (BINARY | {"sensitivity": 95}, UsageError, "less than or equal to 1"),
        (BINARY | {"sensitivity": 0.9, "threshold": 0.5}, UsageError, "only one of"),
        (OUTCOMES["numeric"] | {"specificity": 0.9}, UsageError, "binary or has a horizon"),
        (BINARY | {"impute": 1}, UsageError, "at least 2"),
        (BINARY | {"subgroup": "Mutated"}, UsageError, "part of the outcome"),
        (BINARY | {"subgroup": "age"}, DataError, '"age" holds .* 2 to 20 levels'),
        (BINARY | {"subgroup": "sexx"}, DataError, 'did you mean "sex"'),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        compare(tmp_path, cohort(), **options)
