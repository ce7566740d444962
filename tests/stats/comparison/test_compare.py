import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from scipy.special import logit
from scipy.stats import chi2, norm
from sklearn import metrics

from featcache_stats.common.errors import DataError, UsageError
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort

GRADE_2 = ["grade=2", "has_dx_slide=1"]


def cox(table, formula, **options):
    return CoxPHFitter().fit(table, "days", "dead", formula=formula, **options)


def random_scores(ids):
    return pd.Series(np.random.default_rng(0).random(len(ids)), ids)


@pytest.mark.parametrize(
    ("name", "outcome"), [("survival", {"time": "time_days", "event": "event"}), ("idh", {"label": "idh"})]
)
def test_the_glioma_cohort_matches_r(compare, shared_data, name, outcome):
    path = shared_data / "clinical" / "lgg_cohort.csv"
    expected = pd.read_csv(path.with_name("expected.csv")).query("outcome == @name")
    scores = random_scores(pd.read_csv(path).patient_id)
    found = compare(path, where=GRADE_2, scores=scores, covariates=list(expected.model), bootstrap=10_000, **outcome)
    without = found.coefficients.query("model == 'without'")
    for model in expected.itertuples():
        row = found.table.loc[model.model]
        assert (row.n, row.events) == (model.n, model.events)
        assert row.log_likelihood_without == pytest.approx(model.log_likelihood, abs=1e-5)
        coefficients = without.coefficient[without.covariates == model.model].tolist()
        assert coefficients == pytest.approx([float(each) for each in model.coefficients.split()], abs=1e-5)
        assert row.without == pytest.approx(model.oob_mean, abs=0.005)
        assert [row.without_low, row.without_high] == pytest.approx([model.oob_low, model.oob_high], abs=0.015)


def test_the_raw_gdc_file_gives_the_clean_cohorts_age_row(compare, shared_data):
    folder = shared_data / "clinical"
    clean = pd.read_csv(folder / "lgg_cohort.csv").query("grade == 2 and has_dx_slide == 1")
    scores = random_scores(clean.patient_id)
    expected = compare(clean, scores=scores, time="time_days", event="event", covariates="age")
    outcome = {"time": "days_to_death", "event": "vital_status", "follow_up": "days_to_last_follow_up"}
    raw = compare(
        [*folder.glob("gdc_clinical_*"), *folder.glob("cbioportal_*")],
        scores=scores,
        covariates="age_at_index",
        **outcome,
    )
    assert raw.table.loc["age_at_index"].tolist() == expected.table.loc["age"].tolist()


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_real_signal_is_found_and_the_same_scores_shuffled_are_not(compare, kind):
    table = cohort(200)
    found = compare(table, covariates=["sex", "age+sex"], site="clinic", **OUTCOMES[kind])
    assert found.table.index.tolist() == ["none", "sex", "age+sex"]
    assert found.table.columns[:12].tolist() == [
        "n", "events", "without", "without_low", "without_high", "with", "with_low", "with_high",
        "difference", "difference_low", "difference_high", "p_value",
    ]  # fmt: skip
    assert found.table.verdict.eq("adds").all()
    assert "The score adds to age and sex" in found.result.finding
    np.testing.assert_allclose(found.table.difference, found.table["with"] - found.table.without)

    scores = table.filter(like="score").columns
    table[scores] = table[scores].to_numpy()[::-1]
    assert compare(table, covariates="age", **OUTCOMES[kind]).result.finding.startswith("There is no evidence")


def test_the_test_and_intervals_depend_on_the_scores_origin(compare):
    table = cohort(effect=0.3)
    fit = cox(table, "age + score")
    ratio = 2 * (fit.log_likelihood_ - cox(table, "age").log_likelihood_)
    predicted = table[["patient_id", "score"]].assign(origin="external")
    mixed = predicted.assign(origin=["cross-validated"] + ["external"] * 149)
    for scores, p_value, factor in [
        ("score", norm.sf((ratio / 2) ** 0.5), 2**0.5),
        (mixed, norm.sf((ratio / 2) ** 0.5), 2**0.5),
        (predicted, chi2.sf(ratio, 1), 1),
    ]:
        found = compare(table, scores=scores, covariates="age", **SURVIVAL)
        assert found.table.p_value["age"] == pytest.approx(p_value, rel=1e-4)
        ends = fit.params_["score"] + np.array([0, -1, 1]) * 1.959964 * factor * fit.standard_errors_["score"]
        reported = found.coefficients.filter(like="effect").iloc[-1].tolist()
        assert reported == pytest.approx(np.exp(ends * table.score.std()), rel=1e-4)
    smaller, larger = sorted(found.table.p_value)
    assert sorted(found.table.p_holm) == pytest.approx([2 * smaller, max(2 * smaller, larger)])


@pytest.mark.parametrize("external", [False, True])
def test_a_backwards_score_is_not_mended_by_a_refit(compare, external):
    found = compare(cohort().assign(score=lambda each: -each.score), covariates="age", external=external, **SURVIVAL)
    assert found.table["with"]["none"] < 0.35
    assert found.result.verdict == "not shown"
    assert "runs backwards" in found.result.finding


def test_a_score_that_falls_with_risk_can_be_declared(compare):
    expected = compare(cohort(), **SURVIVAL).table
    assert compare(cohort().assign(score=lambda each: -each.score), direction="lower", **SURVIVAL).table.equals(
        expected
    )


@pytest.mark.parametrize("kind", ["survival", "binary"])
@pytest.mark.parametrize(("carried", "analysis"), [("site", "stratified by site"), ("curve", "splines")])
def test_a_score_of_the_site_or_of_a_curve_gets_no_unqualified_claim(compare, kind, carried, analysis):
    table = cohort(400, effect=1.5)
    if carried == "site":  # the cause of the outcome is a property of the site
        table["patient_id"] = [f"TCGA-{site:02}-{row:04}" for row, site in enumerate(pd.qcut(table.score, 12, False))]
        table["score"] = table.score.groupby(pd.qcut(table.score, 12, False)).transform("mean") + 0.3 * table.noise
    else:
        table["age"] = 50 + np.where(table.sex == "male", 10, -10) * np.sqrt(table.score + 4)
        table["score"] = (table.age - 50) ** 2 / 100 + 0.3 * table.noise
    found = compare(table, covariates="age", **OUTCOMES[kind])
    assert found.table.p_holm["age"] < 0.001
    assert found.result.verdict == "qualified"
    assert "may only reflect" in found.result.finding
    assert not found.sensitivity.query("covariates == 'age' and analysis == @analysis").agrees.item()


def test_a_ratio_is_given_for_a_step_that_can_be_read(compare):
    table = cohort().assign(age=lambda each: each.age * 365)
    age = compare(table, covariates="age", **SURVIVAL).coefficients.query("term == 'age'").iloc[0]
    assert (age.per, age.effect) == ("1000 units", pytest.approx(np.exp(1000 * cox(table, "age").params_["age"])))


def test_strata(compare):
    table = cohort()
    survival = compare(table, covariates="age", strata="clinic", **SURVIVAL).table.loc["age"]
    assert survival.log_likelihood_with == pytest.approx(cox(table, "age + score", strata="clinic").log_likelihood_)
    binary = compare(table, covariates="age", strata="clinic", label="mutated").table.loc["age"]
    assert binary.log_likelihood_with == pytest.approx(
        smf.logit("mutated ~ age + score + clinic", table).fit(disp=0).llf
    )


def test_both_models_of_a_row_have_the_same_patients_and_every_exclusion_is_listed(compare):
    table = cohort()
    scores = pd.concat([table.set_index("patient_id").score[5:], pd.Series({"stranger": 0.0})])
    table.loc[5:24, "age"], table.loc[25, "dead"] = np.nan, np.nan
    found = compare(table, scores=scores, covariates=["age", "sex"], **SURVIVAL)
    complete = compare(table[26:], out="complete", covariates="age", **SURVIVAL)
    assert found.table.n.tolist() == [144, 124, 144]
    same = ["without", "with", "difference_low", "p_value"]
    assert found.table.loc["age", same].tolist() == complete.table.loc["age", same].tolist()
    assert found.exclusions.groupby(["covariates", "reason"]).size().to_dict() == {
        ("age", 'no value for "age"'): 20,
        ("all", "a score but no row in the table"): 1,
        ("all", "no score"): 5,
        ("all", 'no value for "dead"'): 1,
    }


def test_a_score_of_another_outcome_stands_in_for_it_as_in_table_2(compare, make_run):
    table = cohort(200).assign(healthy=lambda each: 1 - each.mutated, chance=lambda each: 1 - each.probability)
    risk, healthy = make_run("risk", table, "noise", **SURVIVAL), make_run("run2", table, "chance", label="healthy")
    found = compare(table, scores=[risk, f"inferred={healthy}"], covariates=["risk", "age+risk"], **SURVIVAL)
    table["chance"] = logit(table.chance)
    ratio = 2 * (cox(table, "age + noise + chance").log_likelihood_ - cox(table, "age + noise").log_likelihood_)
    assert found.table.p_value["age+risk"] == pytest.approx(chi2.sf(ratio / 2, 1), rel=1e-3)
    assert found.table["with"]["none"] > 0.65
    assert found.result.verdict == "adds"
    assert found.paired[["first", "second"]].to_numpy().tolist() == [["inferred (reversed)", "risk"]]


def test_a_run_supplies_the_outcome_and_the_threshold_and_is_turned_for_the_other_class(compare, make_run):
    table = cohort()
    run = make_run("run", table, "probability", label="mutated")
    found, called = compare(table, scores=run), table.probability >= table.mutated.mean()
    assert found.score.set_index("measure").value.to_dict() == pytest.approx(
        {
            "AUC": metrics.roc_auc_score(table.mutated, table.probability),
            "Brier score": metrics.brier_score_loss(table.mutated, table.probability),
            "UAR": metrics.balanced_accuracy_score(table.mutated, called),
            "macro F1": metrics.f1_score(table.mutated, called, average="macro"),
            "accuracy": metrics.accuracy_score(table.mutated, called),
        }
    )
    turned = compare(table, out="turned", scores=run, label="mutated", positive="0")
    np.testing.assert_allclose(turned.score.value, found.score.value)


def test_another_hospitals_table_with_the_same_ids_is_noticed(compare, make_run):
    run = make_run("run", cohort(), "score", **SURVIVAL)
    assert "these are other people" in compare(cohort(seed=1), scores=run).page
    assert "these are other people" not in compare(cohort().assign(days=lambda each: each.days / 30), scores=run).page


def test_two_scores_are_compared_on_the_patients_who_have_both(compare):
    table = cohort(200)
    table.loc[:9, "noise"] = np.nan
    found = compare(table, scores=["noise", "probability"], label="mutated", threshold=0.7)
    (pair,), both = found.paired.itertuples(), table[10:]
    gain = metrics.roc_auc_score(both.mutated, both.probability) - metrics.roc_auc_score(both.mutated, both.noise)
    assert (pair.n, pair.difference, pair.delong) == pytest.approx((190, gain, gain))
    assert (pair.difference_low, pair.difference_high) == pytest.approx((pair.delong_low, pair.delong_high), abs=0.05)
    assert found.score.set_index("measure").value["accuracy"] == pytest.approx(
        ((table.probability >= 0.7) == table.mutated).mean()
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"covariates": "agee"}, DataError, 'no column "agee"; did you mean "age"'),
        ({"covariates": "age,sex"}, UsageError, "join the names of columns with"),
        ({"covariates": "age+"}, UsageError, "join the names of columns with"),
        ({"covariates": "score"}, UsageError, "is the score under test"),
        ({"covariates": "age+days"}, UsageError, "part of the outcome"),
        ({"covariates": "patient_id"}, DataError, "150 different texts"),
        ({"scores": "scor"}, DataError, 'no file, run or column of the table; did you mean "score"'),
        ({"scores": ["score", "score"]}, UsageError, 'two scores are named "score"'),
        ({"scores": ["age=noise", "score"], "covariates": "age"}, UsageError, "both a column and a score"),
        ({"scores": pd.Series({"x1": 0.5})}, DataError, "score has x1, and the table has P0000"),
        ({"where": "dead=0"}, DataError, "at least 2 events"),
        ({"strata": "noise"}, DataError, "150 groups of 150 patients"),
        ({"horizon": "soon"}, UsageError, "write a positive number"),
        ({"threshold": 0.5}, UsageError, "goes with a binary outcome"),
        ({"time": None, "event": None}, UsageError, "give an outcome"),
        ({"time": None, "event": None, "label": "sex"}, DataError, "say with `positive`"),
        ({"time": None, "event": None, "label": "clinic"}, DataError, 'such as "score_north"'),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(compare, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        compare(cohort(), **SURVIVAL | options)
    assert not (tmp_path / "out").exists()


def test_the_main_row_is_judged_by_its_own_p_value_and_the_others_by_holms(compare):
    table = cohort(effect=0.25)
    blurred = (table.assign(score=table.score + blur * table.noise) for blur in np.arange(0, 3, 0.1))
    borderline = next(
        each for each in blurred if 5.5 < cox(each, "score").log_likelihood_ratio_test().test_statistic < 7
    )
    found = compare(borderline.assign(one=1), covariates=["one"], **SURVIVAL)
    assert found.table.p_value.max() < 0.05 < found.table.p_holm.min()
    assert found.table.verdict.tolist() == ["not shown", "adds"]
    assert "given no weight: one" in found.page


def test_a_run_may_have_the_name_of_the_column_that_it_predicts(compare, make_run):
    run = make_run("mutated", cohort(), "probability", label="mutated")
    found = compare(cohort(), scores=run, covariates="mutated", **SURVIVAL)
    assert found.groups.variable.unique().tolist() == ["mutated score", "mutated"]


def test_a_run_cannot_be_declared_external(compare, make_run):
    with pytest.raises(UsageError, match="holds cross-validated scores"):
        compare(cohort(), scores=make_run("run", cohort(), "score", **SURVIVAL), external=True)


def test_the_command_prints_its_result_alone_and_imports_no_torch(tmp_path):
    cohort(60).rename(columns={"age": "CD8+ cells"}).to_csv(tmp_path / "table.csv", index=False)
    words = "compare-clinical --table table.csv --label mutated --scores score --out out --bootstrap 20 --json"
    program = (
        "import sys; from featcache_cli.main import main; main(sys.argv[1:], standalone_mode=False); "
        "assert not {'torch', 'zarr'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, *words.split(), "--covariates", "CD8+ cells+sex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [row["covariates"] for row in json.loads(done.stdout)["rows"]] == ["none", "CD8+ cells+sex"]
    assert done.stderr == ""
