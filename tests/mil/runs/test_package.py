import hashlib
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from featcache import compare_clinical, load_model
from featcache.commands.fit_mil import fit_mil
from featcache.commands.package import package
from featcache.commands.predict import predict
from featcache.mil.runs.development import Development
from featcache.mil.runs.folder import RunFolder
from featcache_stats.common.errors import DataError
from tests.encoders.helpers import small_network
from tests.mil.finetune.helpers import recognisable, write_pixels
from tests.mil.helpers import OUTCOMES, QUICK, add_slide, planted, write_cache

QUICK = QUICK | {"head": "mean", "epochs": 20}


def clinical(table, seed):
    rng = np.random.default_rng(seed)
    return table.assign(
        days=table["days"] + rng.random(len(table)).round(3),
        age=rng.normal(60, 10, len(table)).round(4),
        sex=rng.choice(["female", "male"], len(table)),
        status=np.where(rng.random(len(table)) < 0.3, "other cause", np.where(table["dead"], "relapse", "alive")),
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A development cohort and a new one."""
    folder = tmp_path_factory.mktemp("private-folder")
    cohorts = {}
    for seed, (name, size) in enumerate({"developed": 60, "new": 30}.items()):
        bags, table = planted(size, seed=seed, strength=1.0, prefix=name)
        cohorts[name] = {"cache": write_cache(folder / name, table["patient_id"], bags), "table": clinical(table, seed)}
    return cohorts


@pytest.fixture(scope="module")
def survival(study, tmp_path_factory):
    """A folder with a run whose rules name patients, its comparison, and their model."""
    folder = tmp_path_factory.mktemp("private-study")
    developed = study["developed"]
    rules = {"where": ["patient_id!=developed001", "age>20"], "exclude_slides": ["developed002", "*oped003"]}
    fit_mil(**developed, **OUTCOMES["survival"], **QUICK | {"head": "auto", "epochs": 2}, **rules, out=folder / "run")
    compare_clinical(
        table=developed["table"], scores=folder / "run", covariates="age+sex", horizon=["1y", "2y"], sensitivity=0.8,
        bootstrap=10, out=folder / "comparison",
    )  # fmt: skip
    package(folder / "run", comparison=folder / "comparison", out=folder / "model")
    return folder


def test_no_byte_of_a_model_holds_a_patient(study, survival):
    files = [path for path in (survival / "model").rglob("*") if path.is_file()]
    content = b"".join(path.read_bytes() for path in files)
    table = study["developed"]["table"]
    slides = pd.read_csv(survival / "run/slides.csv")
    digests = [hashlib.sha256(patient.encode()).hexdigest()[:12] for patient in table["patient_id"]]
    for secret in ["oped0", "private-", *slides["fingerprint"], *digests]:
        assert secret.encode() not in content

    text = b"".join(path.read_bytes() for path in files if path.suffix != ".safetensors").decode()
    held = [np.array(re.findall(r"-?\d+\.\d+", text), float)]
    held += [array.ravel() for path in files if path.suffix == ".safetensors" for array in load_file(path).values()]
    held = np.concatenate(held).astype(np.float32)
    scores = [pd.read_csv(survival / "run" / name)["score"].dropna() for name in ("predictions.csv", "splits.csv")]
    for private in (*scores, table["days"], table["age"]):
        assert not np.isin(np.float32(private), held).any()
    for bag in planted(60, strength=1.0)[0]:
        assert np.isin(bag.mean(0, np.float32), held).mean() < 0.5
    assert json.loads((survival / "model/model.json").read_text())["run"]["options"]["where"] == ["age>20"]


def test_a_moved_model_says_what_its_run_does(study, survival, tmp_path):
    package(survival / "run", out=tmp_path / "model")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    by_run, by_model = (predict(path, study["new"]["cache"]).predictions for path in (survival / "run", moved))
    pd.testing.assert_frame_equal(by_run.drop(columns="origin"), by_model.drop(columns="origin"))
    assert (set(by_run["origin"]), set(by_model["origin"])) == ({"external"}, {"unknown"})
    in_memory = load_model(moved).predict(iter(planted(30, seed=1, strength=1.0)[0]))
    assert {"percentile", "group", "risk at 1 year", "unfamiliar"} < set(in_memory)
    pd.testing.assert_frame_equal(in_memory, by_model[in_memory.columns].reset_index(drop=True), atol=0.02)
    ranked = by_model.sort_values("score")
    assert ranked["risk at 1 year"].is_monotonic_increasing
    assert list(ranked["group"].drop_duplicates()) == ["low", "intermediate", "high"]


@pytest.mark.parametrize(
    ("outcome", "settings"),
    [
        (OUTCOMES["binary"], {}),
        pytest.param(OUTCOMES["survival"], {"strata": "sex", "horizon": "1y"}, marks=pytest.mark.slow),
        pytest.param(OUTCOMES["survival"], {"direction": "lower", "horizon": "1y"}, marks=pytest.mark.slow),
        pytest.param(OUTCOMES["multiclass"], {}, marks=pytest.mark.slow),
        pytest.param(OUTCOMES["numeric"], {}, marks=pytest.mark.slow),
        pytest.param(
            {"time": "days", "event": "status", "event_value": "relapse"}, {"horizon": "1y"}, marks=pytest.mark.slow
        ),
    ],
)
def test_the_combined_model_is_the_one_that_an_external_validation_judges(study, tmp_path, outcome, settings):
    run = fit_mil(**study["developed"], **outcome, **QUICK, out=tmp_path / "run").folder
    settings = {"bootstrap": 10, "covariates": "age", **settings}
    compare_clinical(table=study["developed"]["table"], scores=run, out=tmp_path / "comparison", **settings)
    package(run, comparison=tmp_path / "comparison", out=tmp_path / "model")
    table = study["new"]["table"]
    found = predict(
        tmp_path / "model", study["new"]["cache"], table=table[["patient_id", "age", "sex"]], out=tmp_path / "new.csv"
    ).predictions
    validated = compare_clinical(
        table=table,
        scores=tmp_path / "new.csv",
        reference=tmp_path / "comparison",
        out=tmp_path / "external",
        **settings,
    )
    expected = validated.tables["patient_risks"].set_index("patient_id").filter(regex="^(?!clinical_)")
    competes = "event_value" in outcome
    np.testing.assert_allclose(
        found[expected.add_prefix("combined_").columns], expected, atol=0.02 if competes else 1e-9
    )
    if competes:  # 1 - Kaplan-Meier would be higher
        observed = (study["developed"]["table"].query("status == 'relapse'")["days"] < 365).sum() / 60
        own = predict(run, study["developed"]["cache"]).predictions["risk at 1 year"]
        assert own.mean() == pytest.approx(observed, abs=0.04)


def test_a_covariate_that_the_model_cannot_take_gives_no_risk(study, survival, caplog):
    table = study["new"]["table"][["patient_id", "age", "sex"]].copy()
    table.loc[0, "age"] = np.nan
    table.loc[1, "age"] = 60 * 365
    table.loc[2, "sex"] = "F"
    table.loc[3, "sex"] = " MALE"
    result = predict(survival / "model", study["new"]["cache"], table=table)
    assert result.predictions["combined_risk at 2 years"].isna().tolist() == [True] * 3 + [False] * 27
    assert all(words in caplog.text for words in ("is missing", "another unit", "is none of"))
    assert re.search(
        r"new004: score .*, percentile \d+, group \w+, \w+ at the threshold.*\n +risk at 1 year \d", str(result)
    )
    with pytest.raises(DataError, match="the table lacks sex"):
        predict(survival / "model", study["new"]["cache"], table=table.drop(columns="sex"))


def test_the_card_has_the_cohort_the_performance_and_the_threshold(survival):
    card = (survival / "model/README.md").read_text()
    metric = json.loads((survival / "run/metrics.json").read_text())["value"]
    for words in ("57 patients", f"| C-index | {metric:.3f} |", "licence", "Intended use", "sensitivity of 0.8"):
        assert words in card


def test_the_comparison_of_another_run_is_refused(study, survival, tmp_path):
    other = fit_mil(**study["developed"], **OUTCOMES["survival"], **QUICK, seed=1, out=tmp_path / "run").folder
    with pytest.raises(DataError, match="tested other scores"):
        package(other, comparison=survival / "comparison", out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_model_replaces_only_a_model_and_damage_is_noticed(survival, tmp_path):
    with pytest.raises(DataError, match="is not known to be part of a packaged model"):
        package(survival / "run", out=survival / "run")
    model = shutil.copytree(survival / "model", tmp_path / "model")
    package(survival / "run", out=model)
    assert load_model(model).development.combined is None
    weights = model / "weights/split-01.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(DataError, match=r"split-01\.safetensors is missing or damaged"):
        load_model(model)
    (model / "model.json").write_text('{"format": "featcache model", "format_version": 99}')
    with pytest.raises(DataError, match="upgrade featcache"):
        load_model(model)


def test_a_model_picks_slides_as_its_run_did(tmp_path, caplog):
    bags, table = planted(24)
    slides = pd.concat(table.assign(slide_id=table["patient_id"] + f"-{stain}", stain=stain) for stain in ("HE", "CD3"))
    cache = tmp_path / "cache"
    for row, bag in zip(slides.itertuples(), bags + planted(24, seed=1)[0], strict=True):
        add_slide(cache, row.slide_id, bag, record={"patient_id": row.patient_id})
    run = fit_mil(cache, table=slides, where="stain=HE", **OUTCOMES["numeric"], **QUICK, out=tmp_path / "run")
    model = package(run.folder, out=tmp_path / "model").folder
    assert set(predict(model, cache, table=slides).predictions["slides"]) == {1}
    with pytest.raises(DataError, match="cannot be done here"):
        predict(model, cache)
    assert set(predict(model, cache, include_slides="all").predictions["slides"]) == {2}
    assert set(predict(model, cache, table=slides.assign(stain="HE")).predictions["slides"]) == {2}
    assert "cannot recognise patients" in caplog.text


@pytest.mark.slow
def test_a_model_carries_its_tuned_encoders(tmp_path):
    pixels, table = recognisable(16, patches=4, striped=0.5)
    given = {"encoder": small_network(), "device": "cpu"}
    cache = write_pixels(tmp_path / "cache", pixels)
    settings = {"repeats": 1, "epochs": 1, "hidden": 4, "encoder_rate": 0.01, "finetune": "end-to-end"}
    run = fit_mil(cache, table=table, label="mutant", **settings, **given, out=tmp_path / "run").folder
    new = write_pixels(tmp_path / "new", recognisable(4, patches=4, seed=1)[0], prefix="new")
    model = package(run, out=tmp_path / "model").folder
    by_run, by_model = (predict(path, new, **given).predictions.drop(columns="origin") for path in (run, model))
    pd.testing.assert_frame_equal(by_run, by_model)


def test_a_released_run_that_may_have_had_competing_events_gives_no_risks(survival, tmp_path, caplog):
    run = shutil.copytree(survival / "run", tmp_path / "run")
    settings = json.loads((run / "settings.json").read_text()) | {"format_version": 1}
    for event_value in (None, "1"):
        settings["options"]["event_value"] = event_value
        (run / "settings.json").write_text(json.dumps(settings))
        assert (Development.of_run(RunFolder(run)).survival is None) == bool(event_value)
    assert "gives no risks" in caplog.text


@pytest.mark.slow
def test_a_model_of_as_many_splits_as_patients_is_warned_of(study, tmp_path, caplog):
    fit_mil(**study["developed"], **OUTCOMES["numeric"], **QUICK | {"repeats": 15, "epochs": 1}, out=tmp_path / "run")
    package(tmp_path / "run", out=tmp_path / "model")
    assert "With 60 splits for 60 patients" in caplog.text
