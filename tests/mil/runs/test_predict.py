import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from featcache.cache.recipe import Recipe
from featcache.cache.store import Cache
from featcache.commands.fit_mil import fit_mil
from featcache.commands.predict import predict
from featcache_stats.common.errors import DataError
from tests.mil.helpers import OUTCOMES, QUICK, RECIPE, add_slide, planted, write_cache


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    return fit_mil(**cohort, **OUTCOMES["binary"], head="mean", repeats=2, out=tmp_path_factory.mktemp("run"))


def test_new_patients_get_the_mean_and_spread_of_all_models_from_a_moved_run(cli, run, tmp_path):
    bags, table = planted(30, seed=1, prefix="new")
    write_cache(tmp_path / "cache", table["patient_id"], bags)
    shutil.copytree(run.folder, tmp_path / "moved")
    assert (
        "30 new patients" in cli("predict", tmp_path / "moved", tmp_path / "cache", "--out", tmp_path / "p.csv").stdout
    )
    by_model, means = [], np.array([bag.mean(0, dtype=float) for bag in bags])
    for path in run.folder.glob("models/*"):
        held = {
            name.removeprefix("head.").removeprefix("network."): value[0] for name, value in load_file(path).items()
        }
        standardised = (means - held["centre"]) * held["factor"].T
        hidden = np.maximum(standardised @ held["project.weight"] + held["project.bias"], 0)
        logits = (hidden @ held["output_layer.weight"] + held["output_layer.bias"]) * held["inverse_temperature"]
        by_model.append(softmax(logits * held["scale"] + held["shift"], axis=1)[:, 1])
    found = pd.read_csv(tmp_path / "p.csv")
    assert found["score"].tolist() == pytest.approx(np.mean(by_model, 0), abs=1e-5)
    assert found["spread"].tolist() == pytest.approx(np.std(by_model, 0, ddof=1), abs=1e-5)
    assert (set(found["origin"]), set(found["models"])) == ({"external"}, {8})
    assert roc_auc_score(table["mutant"], found["score"]) > 0.9


@pytest.mark.parametrize(
    ("head", "kind"), [("max", "numeric"), ("abmil", "multiclass"), ("transmil", "survival"), ("linear", "binary")]
)
def test_training_slides_get_their_out_of_sample_scores_even_renamed(cohort, tmp_path, head, kind):
    (run,) = fit_mil(**cohort, **OUTCOMES[kind], **QUICK | {"head": head}, out=tmp_path / "run").runs
    renamed = write_cache(tmp_path / "cache", [f"other{each:02}" for each in range(48)], planted()[0])
    result = predict(run.folder, renamed, out=tmp_path / "p.csv")
    assert (result.external, result.cross_validated) == (0, 48)
    assert result.predictions["score"].tolist() == pytest.approx(run.predictions["score"].tolist(), abs=1e-4)


def test_a_bag_with_slides_of_two_training_patients_gets_only_the_models_that_saw_neither(run, tmp_path):
    tested = pd.read_csv(run.folder / "splits.csv").query("role == 'test'").groupby("patient_id")["split"].agg(set)
    shared = [len(tested.iloc[0] & each) for each in tested]
    bags = planted()[0]
    for patient, other in (("once", shared.index(1)), ("never", shared.index(0))):
        for place in (0, other):
            add_slide(tmp_path / "cache", f"{patient}{place}", bags[place], record={"patient_id": patient})
    result = predict(run.folder, tmp_path / "cache", out=tmp_path / "p.csv")
    assert result.predictions["models"].to_dict() == {"once": 1}
    assert result.excluded_patients == {"seen by every model": ["never"]}


@pytest.mark.parametrize(
    ("pattern", "shared_ids", "same_cache", "origin"),
    [
        ("TCGA-AA-{:04}", "auto", False, "cross-validated"),
        ("case-{}", "auto", False, "cross-validated"),
        ("case-{}", "different", False, "external"),
        ("{}", "auto", False, "external"),
        ("{}", "same", False, "cross-validated"),
        ("{}", "auto", True, "cross-validated"),
    ],
)
def test_a_known_id_with_a_new_slide_is_the_same_patient_unless_it_is_another_hospitals_17(
    tmp_path, pattern, shared_ids, same_cache, origin
):
    bags, table = planted(20)
    table["patient_id"] = [pattern.format(each) for each in range(20)]
    cache = write_cache(tmp_path / "cache", table["patient_id"], bags)
    fit_mil(cache, table=table, **OUTCOMES["binary"], **QUICK, out=tmp_path / "run")
    offered = cache if same_cache else tmp_path / "other"
    add_slide(offered, pattern.format(17), bags[17] + 1)
    found = predict(tmp_path / "run", offered, out=tmp_path / "p.csv", shared_ids=shared_ids).predictions
    assert found.loc[pattern.format(17), ["origin", "models"]].tolist() == [origin, 4 if origin == "external" else 1]


def test_the_grade_3_test_takes_the_same_cache_and_table(cohort, tmp_path):
    table = pd.read_csv(cohort["table"]).assign(grade=[2] * 36 + [3] * 12)
    fit_mil(cohort["cache"], table=table, where="grade=2", **OUTCOMES["survival"], **QUICK, out=tmp_path / "run")
    result = predict(tmp_path / "run", cohort["cache"], table=table, where="grade=3", out=tmp_path / "p.csv")
    assert list(result.predictions.index) == list(table["patient_id"][36:])
    assert (result.external, result.cross_validated) == (12, 0)


def test_another_embedding_is_refused_and_the_matching_set_is_found(run, tmp_path):
    cache = Cache(tmp_path / "cache")
    cache.create_set("finer", Recipe({**RECIPE.embedding, "mpp": 0.5}, {}))
    with pytest.raises(DataError, match=r'"finer" differs in mpp: 1.0 against 0.5.*extract --like'):
        predict(run.folder, cache.location, out=tmp_path / "p.csv")
    add_slide(cache.location, "=new", np.ones((3, 8)), recipe=Recipe(RECIPE.embedding, {"overlap": 0.5}))
    assert list(predict(run.folder, cache.location, out=tmp_path / "p.csv").predictions.index) == ["=new"]
    assert "\n'=new," in (tmp_path / "p.csv").read_text()


def test_a_run_of_another_format_or_with_a_damaged_model_is_refused(run, cohort, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    (copy / "models/split-03.safetensors").write_bytes(b"cut short")
    with pytest.raises(DataError, match=r"split-03\.safetensors is missing or damaged"):
        predict(copy, cohort["cache"], out=tmp_path / "p.csv")
    settings = json.loads((copy / "settings.json").read_text())
    (copy / "settings.json").write_text(json.dumps(settings | {"format_version": 99}))
    with pytest.raises(DataError, match="format version 99"):
        predict(copy, cohort["cache"], out=tmp_path / "p.csv")


def test_the_output_replaces_only_earlier_scores(run, cohort, tmp_path):
    for out in (cohort["table"], run.folder / "predictions.csv"):
        with pytest.raises(DataError, match="not known to be a table of scores"):
            predict(run.folder, cohort["cache"], out=out)
    released = tmp_path / "scores.csv"
    released.write_text("patient_id,score,spread,models,predicts,threshold,origin\n")
    for _ in range(2):
        assert len(predict(run.folder, cohort["cache"], out=released).predictions) == 48
    (tmp_path / "link.csv").symlink_to(released)
    with pytest.raises(DataError, match="is a link"):
        predict(run.folder, cohort["cache"], out=tmp_path / "link.csv")


def test_a_cache_of_other_parts_of_the_slides_is_pointed_out(run, tmp_path, caplog):
    bags, table = planted(2, seed=1, prefix="new")
    for name, sampling in {"selected": {"selector": "unused"}, "regions": {"regions": True}}.items():
        recipe = Recipe(RECIPE.embedding, sampling)
        predict(run.folder, write_cache(tmp_path / name, table["patient_id"], bags, recipe=recipe))
    (warning,) = [message for message in caplog.messages if "chose its patches otherwise" in message]
    assert "regions: null against true" in warning
