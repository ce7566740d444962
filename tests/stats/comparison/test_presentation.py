import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.metrics import roc_curve

from featcache_stats.common.errors import UsageError
from featcache_stats.comparison.digits import bracketed, like, told_apart
from featcache_stats.comparison.endpoints import endpoint_name
from featcache_stats.comparison.labels import Labels, read_labels
from featcache_stats.options import OutcomeOptions
from featcache_stats.resampling import Interval
from tests.stats.helpers import SURVIVAL, cohort, patients_of


def texts_of(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_the_curves_and_the_forest_show_the_tables_numbers_in_the_users_words(compare):
    long = "age of the patient on the day of the first operation, in whole years since birth"
    labels = ["score=$ risk $", "outcome=time to relapse", f"age={long}", "mutated:1=mutant", "mutated:0=wild-type"]
    found = compare(cohort(), covariates="age+mutated", relabel=labels, horizon="1y", sensitivity=0.8, **SURVIVAL)
    figures = found.result.figures

    high = found.hazard_ratios.iloc[2]
    ratio = f"{high.hazard_ratio:.2f} [{high.hazard_ratio_low:.2f}, {high.hazard_ratio_high:.2f}]"
    assert {"$ risk $", "Time to relapse", "Low", "Intermediate", "High", ratio} <= {
        *texts_of(figures["kaplan-meier-score"])
    }
    forest = " ".join(text for text in texts_of(figures["hazard-ratios"]))
    assert long in forest
    assert "mutated: mutant vs wild-type" in forest
    roc = " ".join(texts_of(figures["roc-at-1-year"]))
    for table, column in ((found.score, "value"), (found.predictions, "with")):
        area = table.set_index("measure").loc["AUC at 1 year"]
        assert f"{area[column]:.3f} [{area[column + '_low']:.3f}, {area[column + '_high']:.3f}]" in roc
    assert f"sensitivity {found.operating_point.value[1]:.2f}" in roc
    assert set(found.coefficients.term) == {"age", "mutated", "score"}
    for figure in figures.values():
        boxes = [text.get_window_extent() for text in figure.texts]
        assert min(box.x0 for box in boxes) >= 0
        assert max(box.x1 for box in boxes) <= figure.bbox.x1


def test_the_page_explains_only_what_applies(compare):
    table = cohort().assign(copy=lambda table: table.clinic == "west")
    found = compare(table, scores="noise", covariates="copy+clinic", target="purity")
    assert "given no weight: clinic = west" in found.page
    assert "no evidence" in found.page
    low, high = found.result.figures["scatter"].axes[0].get_ylim()
    assert low < table.purity.min() < table.purity.max() < high
    assert not re.search("not shown|Why an interval|Brier|best of", found.page)
    assert "the best of the 2" in compare(table, scores=["noise", "score"], target="purity").page


def test_a_models_roc_curve_has_only_points_that_a_threshold_reaches(compare):
    table = cohort()
    found = compare(table, covariates="age", label="mutated")
    with_score = found.result.figures["roc"].axes[0].lines[1]
    risks = found.patient_risks.set_index("patient_id").filter(like="risk").iloc[:, 0][table.patient_id]
    expected = roc_curve(table.mutated, risks, drop_intermediate=False)[:2]
    np.testing.assert_allclose(with_score.get_data(), expected)


def test_a_locked_gain_that_the_test_does_not_confirm_is_explained(compare):
    """Away, the covariate holds all that the score does, but the locked model gives it the wrong sign."""
    home = cohort(effect=2).assign(marker=lambda table: table.noise - table.score)
    away = cohort(seed=1, prefix="X", effect=2)
    away = away.assign(marker=away.score, score=away.score + 0.5 * away.noise)
    reference = compare(home, covariates="marker", label="mutated", out="home").folder
    found = compare(away, reference=reference, external=True)
    assert found.result.verdict == "not shown"
    assert found.table.gain_low["marker"] > 0
    assert "excludes zero all the same" in found.result.finding
    assert "Why an interval can exclude zero" in found.page


def test_a_score_keeps_its_roc_curve_where_no_locked_model_applies(compare):
    reference = compare(cohort(), label="mutated", out="home").folder
    found = compare(cohort(seed=1, prefix="X"), reference=reference, covariates="age")
    assert "No model of the development cohort applies" in found.result.finding
    assert any(text.startswith(f"{found.score.value[0]:.3f} [") for text in texts_of(found.result.figures["roc"]))


@pytest.mark.parametrize(
    ("time", "event", "statuses", "expected"),
    [
        ("OS_MONTHS", "OS_STATUS", (0, 1), ("overall survival", False)),
        ("months", "status", ("Alive", "Dead"), ("overall survival", False)),
        ("time_days", "event", (0, 1), ("overall survival", True)),
        ("months", "status", ("censored", "progressed"), ("progression-free survival", False)),
        ("DSS.time", "DSS", ("Alive", "Dead"), ("disease-specific survival", False)),
        ("daysToRecurrence", "event", (0, 1), ("recurrence-free survival", False)),
        ("months", "graft_loss", (0, 1), (None, False)),
    ],
)
def test_an_endpoint_is_named_by_its_columns(time, event, statuses, expected):
    table = patients_of(pd.DataFrame({"patient_id": ["a", "b"], time: [1, 2], event: statuses}))
    assert endpoint_name(table, OutcomeOptions(time=time, event=event)) == expected


def test_any_part_of_a_label_may_hold_the_marks():
    table = patients_of(pd.DataFrame({"patient_id": ["a", "b"], "ER:PR": ["1:POS", ">=5"], "T": [1, 2]}))
    typed = ["er:pr=ratio = a:b", "ER:PR:>=5=many", "ER:PR:1:POS=positive", {"T": {1: "small"}}]
    labels = Labels(read_labels(typed, table, []))
    assert labels.column("ER:PR") == "ratio = a:b"
    assert [labels.level("ER:PR", level) for level in (">=5", "1:POS")] == ["many", "positive"]
    assert [labels.level("T", level) for level in ("1", "2")] == ["small", "2"]
    for entry, message in {
        "T": "write NAME=TEXT",
        "T=": "from 1 to 200",
        "grade=x": 'no column or score "grade"',
    }.items():
        with pytest.raises(UsageError, match=message):
            read_labels([entry], table, [])


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.234, 0.9, 1.7), "1.23 [0.90, 1.70]"),
        ((1234.56, 999.1, 1500.9), "1235 [999, 1501]"),
        ((0.00123, -0.0004, 0.003), "0.0012 [−0.0004, 0.0030]"),
    ],
)
def test_digits_suit_the_size(numbers, text):
    assert bracketed(Interval(*numbers), 2) == text


def test_cut_offs_are_told_apart_and_a_median_near_zero_is_rounded_like_its_quartiles():
    assert told_apart(0.50012, 0.50034) == ("0.5001", "0.5003")
    assert told_apart(1, 1) == ("1", "1")
    assert [like(value, 0.9) for value in (-0.00905, -0.502, 0.0001)] == ["−0.009", "−0.502", "0"]


def test_an_external_cohort_is_judged_at_the_horizon_of_the_locked_threshold(compare):
    development = compare(cohort(), horizon="2y", sensitivity=0.9, where="sex=male", **SURVIVAL)
    unselected = (cohort().sex == "female").sum()
    assert f"none left out, beside {unselected} who were not selected" in development.result.finding
    away = cohort(seed=1, prefix="X").assign(months=lambda table: table.days / 30)
    found = compare(away, reference=development.folder, time="months", event="dead", out="external")
    assert set(found.operating_point.horizon) == {"2 years"}
    assert "give --external" in found.page
