import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.comparison.reference import Reference
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort


def test_cut_offs_and_models_are_applied_unchanged_whatever_the_unit_of_time(compare):
    home, away = cohort(200), cohort(seed=1, prefix="X", effect=0.5)
    away = away.assign(age=away.age + 8, months=away.days / 30.4375, risk=away.score).drop(columns=["days", "score"])
    reference = compare(home, out="home", covariates="age+sex", **SURVIVAL)
    found = compare(away, scores="risk", time="months", event="dead", reference=reference.folder, horizon="1y")

    model = CoxPHFitter().fit(home, "days", "dead", formula="age + sex + score")
    away["score"] = away.risk
    validated = found.validation.query("covariates == 'age+sex' and measure == 'C-index'")["with"].item()
    assert validated == pytest.approx(concordance_index(away.months, -model.predict_partial_hazard(away), away.dead))
    risk = 1 - model.predict_survival_function(away, [360]).iloc[0]
    assert found.calibration.predicted[0] == pytest.approx(risk.mean(), abs=1e-4)
    low, high = home.age.quantile([1 / 3, 2 / 3])
    assert (
        found.groups.query("variable == 'age'").n.tolist()
        == pd.cut(away.age, [0, low, high, 200]).value_counts(sort=False).tolist()
    )
    assert f"and {validated:.3f} with it." in found.result.finding
    assert found.groups.cut_off_low[0] == pytest.approx(home.score.quantile(1 / 3))


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_a_logistic_model_and_its_threshold_are_applied_unchanged(compare):
    home, away, columns = cohort(200), cohort(seed=1, prefix="X"), ["age", "odds"]
    reference = compare(home, out="home", scores="probability", label="mutated", covariates="age", threshold=0.3)
    found = compare(away, scores="probability", reference=reference.folder)
    for table in (home, away):
        table["odds"] = logit(table.probability)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(home[columns], home.mutated)
    brier = found.validation.query("covariates == 'age' and measure == 'Brier score'")["with"].item()
    assert brier == pytest.approx(brier_score_loss(away.mutated, model.predict_proba(away[columns])[:, 1]))
    assert found.score.set_index("measure").value["accuracy"] == pytest.approx(
        ((away.probability >= 0.3) == away.mutated).mean()
    )


@pytest.mark.parametrize("kind", OUTCOMES)
def test_development_patients_are_left_out_but_namesakes_at_another_hospital_are_not(compare, kind):
    reference = compare(cohort(80), out="home", **OUTCOMES[kind]).folder
    mixed = compare(pd.concat([cohort(80)[:30], cohort(60, seed=1, prefix="X")]), reference=reference)
    assert mixed.exclusions.reason.tolist() == ["in the development cohort"] * 30
    assert compare(cohort(80, seed=1), reference=reference).table.n.tolist() == [80]
    with pytest.raises(DataError, match="none is external"):
        compare(cohort(80), reference=reference)


def test_renamed_training_patients_are_known_by_their_scores_origin(compare):
    reference, away = compare(cohort(80), out="home", **SURVIVAL).folder, cohort(80, seed=1, prefix="X")
    scores = away[["patient_id", "score"]].assign(origin=["cross-validated"] * 5 + ["external"] * 75)
    found = compare(away, scores=scores, reference=reference)
    assert found.table.n.tolist() == [75]
    assert "had seen none of these patients" in found.page


def test_a_category_that_the_reference_never_saw_is_not_given_the_reference_levels_risk(compare):
    reference = compare(cohort(), out="home", covariates="clinic", **SURVIVAL).folder
    away = cohort(seed=1, prefix="X").assign(clinic=["east"] * 20 + ["NORTH", "West"] * 65)
    found = compare(away, reference=reference, covariates=["clinic", "age"])
    assert found.table.n["clinic"] == 150
    assert found.validation.groupby("covariates").n.first().to_dict() == {"clinic": 130, "none": 150}
    assert "The reference has no model of age" in found.page


def test_a_stratum_of_a_few_patients_gets_no_baseline_of_its_own(compare):
    table = cohort().assign(clinic=["north", "west"] * 74 + ["tiny"] * 2)
    record = Reference.read(compare(table, strata="clinic", **SURVIVAL).folder)
    assert record.models["none"][1].baselines.keys() == {"north", "west"}


def test_a_horizon_past_the_development_cohorts_events_is_pointed_out(compare):
    reference = compare(cohort(300).query("days < 500"), out="home", **SURVIVAL).folder
    assert "underestimate the risk" in compare(cohort(prefix="X"), reference=reference, horizon=900).page


def test_a_reference_that_does_not_fit_is_refused(compare, tmp_path):
    reference = compare(cohort(), out="home", covariates="age", label="mutated").folder
    away = cohort(seed=1, prefix="X")
    for table, options, message in [
        (away.assign(age=away.age * 365), {}, "give it in the same unit"),
        (away.assign(age=away.sex), {}, "code it alike"),
        (away, SURVIVAL, "the reference is about binary: mutated = 1"),
        (away, {"label": "mutated", "positive": "0"}, "the reference is about"),
        (away, {"reference": tmp_path}, "there is no comparison.json"),
    ]:
        with pytest.raises(DataError, match=message):
            compare(table, **{"reference": reference, **options})
    with pytest.raises(UsageError, match="the `reference` itself"):
        compare(away, out="home", reference=reference)
