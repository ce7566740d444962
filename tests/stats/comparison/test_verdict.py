"""Each way in which a score can seem to add without doing so, in one synthetic cohort each."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from featcache_stats import tissue_amounts
from featcache_stats.common.errors import DataError
from featcache_stats.models.added_value import Rule
from featcache_stats.outcomes import classes_of
from featcache_stats.scores import read_scores
from featcache_stats.splits import by_site, rotated_blocks
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort, outcome_of


def checks(found):
    return found.sensitivity[found.sensitivity.covariates == found.table.index[-1]].set_index("analysis")


def labelled(table, log_odds):
    return table.assign(mutated=(np.random.default_rng(5).random(len(table)) < expit(log_odds)).astype(int))


def run_of_site_levels(make_run, table, splits, *, own_site):
    """A run whose model of each split knows the share of positives in training, and sees `signal` faintly."""
    parts = []
    for number, split in enumerate(splits, 1):
        train = table.iloc[split.train]
        test = table.iloc[split.test]
        level = test.hospital.map(train.groupby("hospital").mutated.mean()) if own_site else train.mutated.mean()
        score = expit(8 * (level - 0.5) + 0.05 * test.signal)
        parts.append(pd.DataFrame({"split": number, "patient_id": test.patient_id, "role": "test", "score": score}))
    tested = pd.concat(parts)
    pooled = table.patient_id.map(tested.groupby("patient_id").score.mean())
    run = make_run("run", table.assign(pooled=pooled), "pooled", label="mutated")
    tested.to_csv(run / "splits.csv", index=False)
    return run


def hospitals(count):
    table = cohort(400).assign(hospital=np.arange(400) % count, signal=lambda table: table.score)
    return labelled(table, np.linspace(-1.5, 1.5, count)[table.hospital] + 0.8 * table.signal)


def test_a_site_and_a_curve_pass_each_check_alone_but_not_the_joint_one(compare):
    table = cohort(600).assign(hospital=np.arange(600) % 4)
    simpler = ((table.age - 55) / 10) ** 2 - 1 + (table.hospital - 1.5)
    found = compare(
        labelled(table, simpler).assign(score=simpler + 0.3 * table.noise), label="mutated", covariates="age"
    )
    assert checks(found).agrees.to_dict() == {"stratified by site": True, "splines": True, "joint": False}
    assert found.result.verdict == "qualified"
    assert "but not the joint check" in found.result.finding
    assert 'the column "hospital"' in found.result.finding


def test_a_column_called_site_is_not_taken_for_the_hospital_and_an_unusable_one_is_named(compare):
    assert (
        "stratified by site"
        not in checks(compare(cohort().assign(Site=cohort().clinic), covariates="age", **SURVIVAL)).index
    )
    assert 'by the column "one"' in " ".join(compare(cohort().assign(one=1), site="one", **SURVIVAL).result.notes)


@pytest.mark.parametrize("amount", ["patches", "slides", "pen"])
def test_a_score_of_the_amount_of_tissue_is_qualified(compare, make_run, amount):
    table = cohort(300).assign(much=lambda table: table.score > 0)
    table = labelled(table, 4 * table.much - 2).assign(score=table.much + 0.3 * table.noise)
    slides = table[["patient_id"]].assign(patches=100, pen=0.0)
    if amount == "slides":
        slides = pd.concat(
            [slides.assign(patches=np.where(table.much, 50, 100)), slides[table.much].assign(patches=50)]
        )
    else:
        slides.loc[table.much, amount] = {"patches": 400, "pen": 0.05}[amount]
    run = make_run("run", table, "score", label="mutated")
    slides.drop(columns=[] if amount == "pen" else "pen").to_csv(run / "slides.csv", index=False)
    found = compare(table, scores=run, covariates="age")
    assert found.result.verdict == "qualified"
    assert "may only reflect the amount of tissue" in found.result.finding
    predictive = tissue_amounts.predictive_amounts(outcome_of(table, label="mutated"), read_scores(run).amounts)
    assert list(predictive) == [tissue_amounts.NAMES[amount]]


def test_the_level_that_a_model_learns_of_a_site_does_not_hide_a_signal_within_it(compare, make_run):
    table = hospitals(10)
    splits = rotated_blocks(outcome_of(table, label="mutated"), repeats=4, seed=0)
    run = run_of_site_levels(make_run, table, splits, own_site=True)
    assert compare(table, scores=run).result.verdict == "adds"
    alone = compare(table, scores=pd.read_csv(run / "predictions.csv"), label="mutated").result
    assert alone.verdict == "qualified"
    assert "came without their splits" in alone.finding


def test_a_run_that_was_split_by_site_is_judged_within_its_splits(compare, make_run):
    table = hospitals(4)
    splits = by_site(outcome_of(table, label="mutated"), table.set_index("patient_id").hospital, repeats=1, seed=0)
    run = run_of_site_levels(make_run, table, splits, own_site=False)
    settings = json.loads((run / "settings.json").read_text()) | {"options": {"split_by_site": True}}
    (run / "settings.json").write_text(json.dumps(settings))
    assert roc_auc_score(table.mutated, pd.read_csv(run / "predictions.csv").score) < 0.4

    found = compare(table, scores=run)
    sites = [site for _, site in table.groupby("hospital")]
    pairs = [site.mutated.sum() * (1 - site.mutated).sum() for site in sites]
    within = np.average([roc_auc_score(site.mutated, site.signal) for site in sites], weights=pairs)
    assert found.score.value[0] == pytest.approx(within)
    assert found.result.verdict == "adds"
    assert "within splits" in found.result.finding


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_score_of_the_stratum_gains_nothing_in_any_table(compare, kind):
    table = cohort(300, effect=1.5)
    table["third"] = pd.qcut(table.score, 6, False)
    scores = list(table.filter(like="score"))
    table[scores] = table.groupby("third")[scores].transform("mean")
    found = compare(table, covariates="age", strata="third", **OUTCOMES[kind])
    assert found.result.verdict == "not shown"
    assert found.table.gain["age"] == pytest.approx(0, abs=1e-6)
    assert found.predictions.difference[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("kind", ["survival", "binary"])
def test_noise_gains_nothing_over_one_binary_covariate(compare, kind):
    table = cohort(300).assign(sex=lambda table: table.score > 0)
    found = compare(table, scores="noise", covariates="sex", **OUTCOMES[kind])
    ranked = outcome_of(table, **OUTCOMES[kind]).metric(table.sex)
    assert found.predictions.without[0] == pytest.approx(ranked, abs=0.01)


def test_many_coefficients_for_few_patients_make_few_false_claims():
    rng = np.random.default_rng(0)
    claims = []
    for _ in range(600):
        x = rng.normal(size=(60, 11))
        family = classes_of(rng.random(60) < expit(x[:, :3].sum(axis=1))).model()
        evidence = Rule(external=True, directed=False).test(family, x[:, :10], x[:, 10])
        claims.append([evidence.likelihood_ratio > 3.84, evidence.significant])
    plain, corrected = np.mean(claims, axis=0)
    assert corrected < 0.065 < 0.09 < plain


def test_the_finding_gives_one_gain_one_figure_for_the_score_and_those_left_out(compare):
    table = cohort(200)
    table.loc[:2, "age"] = np.nan
    found = compare(table, covariates="age", label="mutated")
    row = found.table.loc["age"]
    own = roc_auc_score(table.mutated, table.score)
    assert [found.score.value[0], found.table.model_with["none"]] == pytest.approx([own, own])
    assert row.gain == pytest.approx(row.model_with - row.model_without)
    for words in (
        f"{row.gain:+.3f} [{row.gain_low:.3f}, {row.gain_high:.3f}]",
        f"AUC {own:.3f}",
        "as recorded and modelled",
        "one-sided p",
        "two-sided 95% interval",
        "3 left out",
    ):
        assert words in found.result.finding
    assert "too small" not in found.result.finding
    external = compare(table, covariates="age", label="mutated", external=True).table.loc["age"]
    assert row.gain_high - row.gain_low == pytest.approx(2**0.5 * (external.gain_high - external.gain_low))


def test_a_gain_that_is_real_and_tiny_is_called_so(compare):
    table = cohort(400).assign(size=lambda table: table.age + 0.5 * table.score + table.noise)
    result = compare(table, target="size", covariates="age").result
    assert result.verdict == "adds"
    assert "too small to matter" in result.finding


def test_an_external_cohort_leads_with_the_locked_models_and_cannot_pass_on_a_refit(compare):
    backwards = cohort(200).assign(score=lambda table: -table.score)
    home = compare(backwards, out="home", covariates="age+clinic", **SURVIVAL)
    away = cohort(seed=1, prefix="X")
    away.loc[away.index[away.clinic == "north"][3:], "clinic"] = "west"
    found = compare(away, reference=home.folder)
    locked = found.validation.query("covariates != 'none' and measure == 'C-index'").iloc[0]
    assert found.table.gain.iloc[-1] == locked.difference < 0
    assert found.result.p_value < 0.001
    assert found.result.verdict == "qualified"
    assert found.result.finding.startswith("This is an external cohort")
    assert set(found.coefficients.query("term == 'clinic'").per) == {"against north"}


def test_a_category_that_all_patients_share_is_named(compare):
    found = compare(cohort().assign(race="white"), covariates=["race", "age+sex"], **SURVIVAL)
    assert "given no weight: race" in " ".join(found.result.notes)


def test_the_result_holds_its_tables_and_figures(compare):
    found = compare(cohort(), covariates="age", **SURVIVAL)
    result = found.result
    assert set(result.tables) == {path.stem for path in found.folder.glob("tables/*.csv")}
    assert set(result.figures) == {path.stem for path in found.folder.glob("figures/*.svg")}
    assert isinstance(result.figures["forest"], Figure)
    assert "<svg" in result.figures["forest"]._repr_svg_()
    assert "gain_low" in result._repr_html_()


def test_matched_pairs_from_different_sites_stay_pairs_in_the_check_of_sites(compare):
    table = cohort(300).assign(pair=np.arange(300) // 2, hospital=np.arange(300) % 5)
    assert compare(table, label="mutated", strata="pair").result.verdict == "adds"


def test_strata_that_fix_the_outcome_are_refused(compare):
    with pytest.raises(DataError, match="copy: within these strata the outcome does not differ"):
        compare(cohort().assign(copy=lambda table: table.mutated), label="mutated", strata="copy")
