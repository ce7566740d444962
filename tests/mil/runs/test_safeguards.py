"""The right slides for the right patient, and no lost file."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from featcache.commands.fit_mil import fit_mil
from featcache.commands.heatmap import heatmap
from featcache.commands.predict import predict
from featcache.mil.runs import fit as driver
from featcache.mil.runs.folder import _FILES
from featcache.mil.runs.run import load_model
from featcache_stats.common.errors import DamagedSlideError, DataError
from tests.mil.helpers import QUICK, add_slide, grid, planted, write_cache

BINARY = {"label": "mutant", **QUICK}


def two_stains(cache, patients=24, *, manifest=True, **settings):
    """Each patient has an HE slide and a very different IHC one."""
    bags, table = planted(patients, **settings)
    rng = np.random.default_rng(1)
    for patient, bag in zip(table["patient_id"], bags, strict=True):
        record = {"patient_id": patient} if manifest else {}
        for stain, features in (("HE", bag), ("IHC", 20 + rng.standard_normal(bag.shape))):
            add_slide(cache, f"{patient}_{stain}", features, coords=grid(len(bag)), record=record)
    return bags, table


@pytest.fixture
def released(monkeypatch):
    """Make runs keep only the files of version 1."""
    return lambda: monkeypatch.setitem(_FILES, 2, _FILES[1])


@pytest.mark.parametrize("rule", [{"include_slides": "*_HE"}, {"exclude_slides": ["*_IHC", "p003_HE"]}])
def test_a_run_chooses_new_patients_slides_as_it_chose_its_own(tmp_path, rule, caplog):
    _, table = two_stains(tmp_path / "cache")
    run = fit_mil(tmp_path / "cache", table=table, **BINARY, **rule, out=tmp_path / "run").folder
    bags, _ = two_stains(tmp_path / "new", 4, seed=5, prefix="new")
    result = predict(run, tmp_path / "new", out=tmp_path / "scores.csv", exclude_slides="new003*")
    assert result.predictions["score"].tolist() == pytest.approx(load_model(run).predict(bags[:3])["score"], abs=1e-5)
    assert result.predictions["slides"].tolist() == [1] * 3
    drawn = heatmap(run, tmp_path / "new", ["new000", "new001_IHC"], out=tmp_path / "maps", gallery=0).slides
    assert [slide.slide_id for slide in drawn] == ["new000_HE", "new001_IHC"]
    assert '"new001_IHC" is drawn, but would be in no bag' in caplog.text


def test_a_cohort_that_names_its_slides_in_another_way_must_say_which_to_take(cohort, tmp_path):
    _, table = two_stains(tmp_path / "cache", seed=3, prefix="own")
    run = fit_mil(tmp_path / "cache", table=table, **BINARY, include_slides="*_HE", out=tmp_path / "run").folder
    with pytest.raises(DataError, match=r'takes only slides that match "\*_HE".*`include_slides` PATTERN, or all'):
        predict(run, cohort["cache"], out=tmp_path / "scores.csv")
    assert predict(run, cohort["cache"], out=tmp_path / "scores.csv", include_slides="all").external == 48


@pytest.mark.parametrize("version", [1, 2])
def test_a_training_patients_other_slide_is_never_external_when_a_table_named_the_patients(tmp_path, released, version):
    if version == 1:
        released()
    cache = tmp_path / "cache"
    bags, table = two_stains(cache, manifest=False)
    rows = pd.concat(table.assign(stain=stain, slide_id=table["patient_id"] + f"_{stain}") for stain in ("HE", "IHC"))
    run = fit_mil(cache, table=rows, where="stain=HE", **BINARY, out=tmp_path / "run").folder
    add_slide(cache, "later", bags[0] - 9, coords=grid(len(bags[0])))
    rows = pd.concat([rows, rows[:1].assign(slide_id="later")])

    def origins(**options):
        drawn = heatmap(run, cache, ["p000_IHC", "later"], out=tmp_path / "maps", **options).slides
        return [slide.origin for slide in drawn]

    assert origins() == ["unknown" if version == 1 else "cross-validated", "unknown"]
    assert origins(table=rows) == ["cross-validated"] * 2
    assert predict(run, cache, out=tmp_path / "scores.csv").external == 0


def test_a_rule_that_picked_slides_is_applied_again_and_one_that_picked_patients_is_not(tmp_path, caplog):
    def rows(table, grade):
        return pd.concat(
            table.assign(grade=grade, stain=stain, slide_id=table["patient_id"] + f"_{stain}")
            for stain in ("HE", "IHC")
        )

    _, table = two_stains(tmp_path / "cache")
    run = fit_mil(
        tmp_path / "cache", table=rows(table, 2), where=["grade=2", "stain=HE"], **BINARY, out=tmp_path / "run"
    )
    out = tmp_path / "scores.csv"
    again = predict(run.folder, tmp_path / "cache", out=out).predictions
    assert again["score"].tolist() == pytest.approx(run.predictions["score"].tolist(), abs=1e-4)

    bags, new = two_stains(tmp_path / "new", 4, seed=5, prefix="new")
    expected = load_model(run.folder).predict(bags)["score"].tolist()
    new_rows = rows(new, [2, 3, 3, 3])
    assert predict(run.folder, tmp_path / "new", table=new_rows, out=out).predictions[
        "score"
    ].tolist() == pytest.approx(expected, abs=1e-5)
    other = predict(run.folder, tmp_path / "new", table=new_rows, where="stain=IHC", out=out)
    assert other.excluded_slides.popitem()[1] == [f"new00{number}_HE" for number in range(4)]
    assert "cannot be done here" not in caplog.text
    with pytest.raises(DataError, match=r"picked its patients' slides by its table \(grade=2, stain=HE\)"):
        predict(run.folder, tmp_path / "new", out=out)


def noisy(features):
    return features + 0.01 * np.random.default_rng(2).standard_normal(features.shape)


def test_one_scan_under_two_patients_is_refused_by_name_unless_allowed(tmp_path):
    bags, table = planted(24, patches=40, width=32)
    bags[7] = noisy(bags[2])
    cache = write_cache(tmp_path / "cache", table["patient_id"], bags)
    with pytest.raises(DataError, match=r'"p002" of patient p002 and "p007" of patient p007.*`allow_twins`'):
        fit_mil(cache, table=table, **BINARY, out=tmp_path / "run")
    assert not list(tmp_path.glob("run/*"))
    assert fit_mil(cache, table=table, **BINARY, allow_twins=True, out=tmp_path / "run").runs[0].patients == 24


@pytest.mark.parametrize("version", [1, 2])
def test_a_twin_of_a_training_slide_is_never_external(tmp_path, released, version):
    if version == 1:
        released()
    bags, table = planted(24, patches=40, width=32)
    cache = write_cache(tmp_path / "cache", table["patient_id"], bags)
    run = fit_mil(cache, table=table, **BINARY, out=tmp_path / "run")
    offered = cache if version == 1 else tmp_path / "other"
    add_slide(offered, "twin", noisy(bags[2]), coords=grid(len(bags[2])))
    add_slide(offered, "new", planted(1, patches=40, width=32, seed=9)[0][0])
    scores = predict(run.folder, offered, out=tmp_path / "scores.csv").predictions
    assert scores.loc[["twin", "new"], "origin"].tolist() == ["cross-validated", "external"]
    assert scores["score"]["twin"] == pytest.approx(run.predictions["score"]["p002"], abs=0.02)
    assert heatmap(run.folder, offered, "twin", out=tmp_path / "maps").slides[0].origin == "cross-validated"


def test_slides_known_to_be_wrong_are_not_used(cohort, tmp_path):
    run = fit_mil(**cohort, **BINARY, out=tmp_path / "run").folder
    cache = shutil.copytree(cohort["cache"], tmp_path / "cache")
    magenta = np.random.default_rng(0).normal((250, 121, 250), 2, (64, 64, 3)).clip(0, 255).astype(np.uint8)
    add_slide(cache, "p005", np.eye(8), thumbnail=magenta, record={"reader": "tiff"})
    for call in (
        lambda **options: fit_mil(cache, table=cohort["table"], **BINARY, out=tmp_path / "other", **options),
        lambda **options: predict(run, cache, out=tmp_path / "scores.csv", **options),
    ):
        with pytest.raises(DamagedSlideError, match=r"p005.*misread"):
            call()
        assert "p005" not in call(leave_out="p005").predictions.index


@pytest.mark.parametrize("name", ["new.geojson", "new.png", "new.csv"])
def test_a_heatmap_replaces_only_a_heatmap(cohort, tmp_path, name):
    run = fit_mil(**cohort, **BINARY, out=tmp_path / "run").folder
    add_slide(tmp_path / "cache", "new", np.eye(8), coords=grid(8))
    (tmp_path / name).write_text('{"type": "FeatureCollection", "features": []}')
    with pytest.raises(DataError, match=f"{name} exists and is not known to be a heatmap"):
        heatmap(run, tmp_path / "cache", "new", out=tmp_path)
    assert [path.name for path in tmp_path.glob("new.*")] == [name]


def test_a_heatmap_without_receipts_is_known_by_its_contents(cli, cohort, tmp_path):
    run = fit_mil(**cohort, **BINARY, out=tmp_path / "run").folder
    add_slide(tmp_path / "cache", "new", np.eye(8), coords=grid(8))
    first = heatmap(run, tmp_path / "cache", "new", out=tmp_path)
    pd.testing.assert_frame_equal(first.slides[0].to_frame(), pd.read_csv(tmp_path / "new.csv"), check_dtype=False)
    (tmp_path / ".featcache-outputs").unlink()
    (slide,) = json.loads(cli("heatmap", run, tmp_path / "cache", "new", "--out", tmp_path, "--json").stdout)["slides"]
    assert list(slide) == ["slide_id", "patient_id", "score", "origin", "image", "table", "geojson", "gallery"]


def test_overwriting_follows_no_link(cohort, tmp_path):
    run = fit_mil(**cohort, **BINARY, out=tmp_path / "run").folder
    shutil.move(run / "models", tmp_path / "kept")
    (run / "models").symlink_to(tmp_path / "kept")
    with pytest.raises(DataError, match="models is a link"):
        fit_mil(**cohort, **BINARY, seed=1, overwrite=True, out=run)
    assert len(list(tmp_path.glob("kept/*"))) == 4


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_different_fits_into_one_folder_only_one_succeeds(cohort, tmp_path, monkeypatch, overwrite):
    planned, ended, train_runs, write = (
        threading.Barrier(2),
        threading.Event(),
        driver.train_runs,
        driver.write_checkpoint,
    )
    monkeypatch.setattr(driver, "train_runs", lambda *args, **keys: (planned.wait(30), train_runs(*args, **keys)))
    monkeypatch.setattr(driver, "write_checkpoint", lambda *args: (ended.wait(30), write(*args)))

    def attempt(seed):
        try:
            fit_mil(**cohort, **BINARY, seed=seed, overwrite=overwrite, out=tmp_path)
        except DataError as error:
            ended.set()
            return str(error)

    with ThreadPoolExecutor(2) as pool:
        errors = list(pool.map(attempt, [0, 1]))
    winner = errors.index(None)
    assert "another fit" in errors[1 - winner]
    assert load_model(tmp_path).manifest.settings.seed == winner


def test_a_run_says_when_the_amount_of_tissue_alone_predicts_the_outcome(cohort, tmp_path):
    rng, table = np.random.default_rng(0), planted(40)[1]
    for patient, mutant in zip(table["patient_id"], table["mutant"], strict=True):
        features = rng.standard_normal((rng.integers(10, 30) + 15 * mutant, 4))
        add_slide(tmp_path / "cache", patient, features, record={"pen_share": 0.25})
    for _ in range(2):
        result = fit_mil(tmp_path / "cache", table=table, **BINARY, out=tmp_path / "run")
        assert "Warning: The number of patches" in str(result)
    scores = predict(result.folder, tmp_path / "cache", out=tmp_path / "scores.csv").predictions
    slides = pd.read_csv(result.folder / "slides.csv")
    assert scores[["patches", "pen"]].to_numpy().tolist() == slides[["patches", "pen"]].to_numpy().tolist()
    assert set(slides["pen"]) == {0.25}
    assert not fit_mil(**cohort, **BINARY, out=tmp_path / "plain").runs[0].warnings


def test_slides_sampled_in_another_way_are_pointed_out(cohort, tmp_path, caplog):
    cache = shutil.copytree(cohort["cache"], tmp_path / "cache")
    add_slide(cache, "p000", np.eye(8)[:3], record={"max_patches": 3})
    result = fit_mil(cache, table=cohort["table"], **BINARY, out=tmp_path / "run")
    assert "Only a sample of the patches is cached for 1 slide of 48" in result.runs[0].warnings[0]
    predict(result.folder, cohort["cache"], out=tmp_path / "scores.csv")
    assert "trained on at most 3 patches of a slide, unlike 48 slides" in caplog.text


def test_splits_that_keep_sites_whole_are_judged_within_themselves(cohort, tmp_path):
    table = pd.read_csv(cohort["table"]).assign(hospital=np.arange(48) % 4)
    result = fit_mil(cohort["cache"], table=table, **BINARY, site="hospital", out=tmp_path)
    sites = table.join(result.predictions, on="patient_id").groupby("hospital")
    aucs = [roc_auc_score(site["mutant"], site["score"]) for _, site in sites]
    pairs = [site["mutant"].sum() * (1 - site["mutant"]).sum() for _, site in sites]
    assert result.metrics["AUC"] == pytest.approx(np.average(aucs, weights=pairs))
    assert "within splits" in str(result)


def test_a_competing_event_trains_the_cause_specific_model(cohort, tmp_path):
    table = pd.read_csv(cohort["table"])
    table["status"] = np.where(table["dead"] == 1, "relapse", np.resize(["alive", "other cause"], 48))
    options = {"table": table, "time": "days", **QUICK}
    competing = fit_mil(cohort["cache"], event="status", event_value="relapse", **options, out=tmp_path / "competing")
    plain = fit_mil(cohort["cache"], event="dead", **options, out=tmp_path / "plain")
    pd.testing.assert_frame_equal(competing.predictions, plain.predictions)


def test_results_show_in_a_notebook(cohort, tmp_path):
    table = pd.read_csv(cohort["table"]).rename(columns={"mutant": "<b>$x_$"})
    result = fit_mil(cohort["cache"], table=table, label="<b>$x_$", **QUICK, out=tmp_path / "run")
    scores = predict(result.folder, cohort["cache"], out=tmp_path / "scores.csv")
    for shown in (result, result.runs[0], scores):
        assert "<table" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
    assert result.to_frame()["AUC"].item() == result.metrics["AUC"]
    assert len(result.plot().axes[1].lines) == 4
    assert result.plot()._repr_png_().startswith(b"\x89PNG")
