import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from sklearn import metrics

from featcache.cache.store import FeatureSet
from featcache.commands.fit_mil import fit_mil
from featcache.commands.predict import predict
from featcache.mil.runs import fit as driver
from featcache_stats.common.errors import DataError, UsageError
from tests.mil.helpers import OUTCOMES, QUICK, add_slide, planted, write_cache

BINARY = OUTCOMES["binary"] | QUICK


def contents(folder):
    return {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def test_the_default_command_tests_every_patient_8_times_in_32_splits(cli, cohort, tmp_path):
    shown = cli(
        "fit-mil", cohort["cache"], "--table", cohort["table"], "--time", "days", "--event", "dead", "--out", tmp_path
    )
    splits, table = pd.read_csv(tmp_path / "splits.csv"), pd.read_csv(cohort["table"], index_col=0)
    scores = pd.read_csv(tmp_path / "predictions.csv", index_col=0)["score"]
    roles = pd.crosstab(splits["patient_id"], splits["role"])
    assert roles.drop_duplicates().to_dict("records") == [{"test": 8, "train": 16, "validation": 8}]
    assert len(list(tmp_path.glob("models/*.safetensors"))) == 32
    tested = splits[splits["role"] == "test"].groupby("patient_id")["score"].mean()
    assert scores.to_dict() == pytest.approx(tested.to_dict())
    validated = splits[splits["role"] == "validation"].groupby("split")["score"]
    assert [*validated.mean(), *validated.std(ddof=0)] == pytest.approx([0] * 32 + [1] * 32, abs=1e-5)
    c_index = concordance_index(table["days"], -scores, table["dead"])
    assert c_index > 0.75
    assert json.loads((tmp_path / "metrics.json").read_text())["value"] == pytest.approx(c_index)
    assert f"C-index {c_index:.3f}" in shown.stdout
    assert pd.read_csv(tmp_path / "curves.csv").groupby("split")["chosen"].sum().eq(1).all()


def test_chius_metrics_equal_scikit_learns(cohort, tmp_path):
    run = fit_mil(**cohort, **BINARY, out=tmp_path)
    truth, scores = pd.read_csv(cohort["table"])["mutant"], run.predictions["score"].to_numpy()
    called = scores >= truth.mean()
    assert run.metrics == pytest.approx(
        {
            "AUC": metrics.roc_auc_score(truth, scores),
            "UAR": metrics.balanced_accuracy_score(truth, called),
            "F1": metrics.f1_score(truth, called, average="macro"),
            "accuracy": metrics.accuracy_score(truth, called),
        }
    )


@pytest.mark.parametrize("head", ["mean", "abmil"])
def test_several_labels_read_the_cache_once_and_equal_separate_calls(cohort, tmp_path, monkeypatch, head):
    table = pd.read_csv(cohort["table"]).rename(columns={"subtype": "../sub/type"})
    table.loc[:4, "mutant"] = np.nan
    (alone,) = fit_mil(cohort["cache"], table=table, **BINARY | {"head": head}, out=tmp_path / "alone").runs
    read, features = [], FeatureSet.features
    monkeypatch.setattr(FeatureSet, "features", lambda self, slide: read.append(slide) or features(self, slide))
    labels = ["mutant", "../sub/type"]
    mutant, subtype = fit_mil(
        cohort["cache"], table=table, label=labels, **QUICK | {"head": head}, out=tmp_path / "r"
    ).runs
    assert (len(read), mutant.patients, subtype.patients) == (48, 43, 48)
    assert contents(mutant.folder) == contents(alone.folder)
    assert subtype.folder.parent == tmp_path / "r"
    assert subtype.predictions[["score_high", "score_low", "score_middle"]].sum(axis=1).tolist() == pytest.approx(
        [1] * 48
    )
    with pytest.raises(DataError, match=r"is not a run; name one of .*mutant"):
        predict(tmp_path / "r", cohort["cache"], out=tmp_path / "new.csv")


def test_a_seed_reproduces_a_run_whatever_the_cores_the_memory_and_the_order_of_rows(cohort, tmp_path, monkeypatch):
    options = {**BINARY, "head": "abmil", "patches": 4, "dropout": 0.1}
    monkeypatch.setattr("featcache.mil.data.batches.CPU_BATCH_VALUES", 1)
    fit_mil(**cohort, **options, out=tmp_path / "first")
    fit_mil(**cohort, **options, out=tmp_path / "other", seed=1)
    monkeypatch.setattr("featcache.mil.training.streams.usable_cpus", lambda: 3)
    fit_mil(cohort["cache"], table=pd.read_csv(cohort["table"])[::-1], **options, out=tmp_path / "again", memory=1e-9)
    first, other, again = (contents(tmp_path / name) for name in ("first", "other", "again"))
    assert first == again
    assert first["predictions.csv"] != other["predictions.csv"]


def interrupt(monkeypatch, after, **options):
    written, write = [], driver.write_checkpoint

    def write_some(*arguments):
        if len(written) == after:
            raise KeyboardInterrupt
        written.append(write(*arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(driver, "write_checkpoint", write_some)
        fit_mil(**options)


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_interrupted_run_resumes_to_the_same_scores(cohort, tmp_path, monkeypatch, overwrite):
    (whole,) = fit_mil(**cohort, **BINARY, out=tmp_path / "whole").runs
    interrupt(monkeypatch, 2, **cohort, **BINARY, out=tmp_path / "run")
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/models/*")}
    with pytest.raises(DataError, match="is not finished"):
        predict(tmp_path / "run", cohort["cache"], out=tmp_path / "new.csv")
    (resumed,) = fit_mil(**cohort, **BINARY, out=tmp_path / "run", overwrite=overwrite).runs
    assert len(done) == 2
    assert done == {path: path.stat().st_mtime_ns for path in done}
    pd.testing.assert_frame_equal(resumed.predictions, whole.predictions, atol=1e-6)


def test_the_same_command_restores_a_run_that_lost_files(cohort, tmp_path):
    fit_mil(**cohort, **BINARY, out=tmp_path)
    before = contents(tmp_path)
    (tmp_path / "predictions.csv").unlink()
    fit_mil(**cohort, **BINARY, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_run_resumes_only_with_the_same_settings_outcomes_and_slides(cohort, tmp_path, monkeypatch):
    out, table = tmp_path / "run", pd.read_csv(cohort["table"])
    interrupt(monkeypatch, 1, **cohort, **BINARY, out=out)
    with pytest.raises(DataError, match=r"unfinished run with other settings or data \(seed: 0 against 1"):
        fit_mil(**cohort, **BINARY, out=out, seed=1)
    with pytest.raises(DataError, match="other outcomes"):
        fit_mil(cohort["cache"], table=table.assign(mutant=1 - table["mutant"]), **BINARY, out=out)
    shutil.copytree(cohort["cache"], tmp_path / "cache")
    add_slide(tmp_path / "cache", "p003", np.ones((5, 8)))
    with pytest.raises(DataError, match="other slides"):
        fit_mil(tmp_path / "cache", table=table, **BINARY, out=out)


def test_jobs_share_the_splits_and_the_last_one_pools_them(cli, cohort, tmp_path):
    (whole,) = fit_mil(**cohort, **BINARY, out=tmp_path / "whole").runs
    for job, finished in ((3, 1), (1, 3)):
        (run,) = fit_mil(**cohort, **BINARY, out=tmp_path / "run", split=f"{job}/3").runs
        assert (run.finished_splits, run.metrics) == (finished, {})
    (run,) = fit_mil(**cohort, **BINARY, out=tmp_path / "run", split="2/3").runs
    pd.testing.assert_frame_equal(run.predictions, whole.predictions, atol=1e-6)


def test_a_finished_run_is_replaced_only_when_asked_and_nothing_else_is_deleted(cohort, tmp_path):
    fit_mil(**cohort, **BINARY | {"repeats": 2}, out=tmp_path)
    for name in ("notes.txt", "models/split-01-mine.safetensors"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(DataError, match=r"repeats: 2 against 1.*`overwrite`"):
        fit_mil(**cohort, **BINARY, out=tmp_path)
    with pytest.raises(DataError, match="no column"):
        fit_mil(**cohort, label="misspelt", out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    fit_mil(**cohort, **BINARY, out=tmp_path, overwrite=True)
    assert before.keys() - contents(tmp_path).keys() == {f"models/split-0{each}.safetensors" for each in range(5, 9)}


@pytest.mark.parametrize("name", ["predictions.csv", "settings.json"])
def test_a_folder_with_the_users_own_files_of_the_same_names_is_refused(cohort, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DataError, match=name):
        fit_mil(**cohort, **BINARY, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_run_names_no_folder(cohort, tmp_path):
    fit_mil(**cohort, **BINARY, out=tmp_path)
    for content in contents(tmp_path).values():
        assert tmp_path.parent.name.encode() not in content


def test_sites_stay_together_and_a_runs_splits_can_be_used_again(cohort, tmp_path):
    table = pd.read_csv(cohort["table"]).assign(hospital=np.arange(48) % 6)
    (run,) = fit_mil(cohort["cache"], table=table, **BINARY, site="hospital", out=tmp_path / "a").runs
    splits = pd.read_csv(tmp_path / "a/splits.csv").merge(table)
    assert splits.groupby(["split", "hospital"])["role"].nunique().eq(1).all()
    (again,) = fit_mil(
        **cohort, **BINARY | {"repeats": None}, split_file=tmp_path / "a/splits.csv", out=tmp_path / "b"
    ).runs
    pd.testing.assert_series_equal(again.predictions["score"], run.predictions["score"])


def test_a_single_split_scores_only_its_test_patients(cohort, tmp_path):
    roles = pd.DataFrame({"patient_id": [f"p{each:03}" for each in range(44)], "role": ["train"] * 34 + ["test"] * 10})
    (run,) = fit_mil(**cohort, **BINARY | {"repeats": None}, split_file=roles, out=tmp_path / "run").runs
    assert list(run.predictions.index) == list(roles["patient_id"][34:])
    assert run.excluded_patients["no part in the split file"] == ["p044", "p045", "p046", "p047"]
    result = predict(tmp_path / "run", cohort["cache"], out=tmp_path / "new.csv")
    assert (result.external, len(result.excluded_patients["seen by every model"])) == (14, 34)


def test_too_few_events_is_an_error_that_says_how_many_are_needed(cohort, tmp_path):
    table = pd.read_csv(cohort["table"]).assign(dead=[1] * 3 + [0] * 45)
    with pytest.raises(DataError, match="at least 4 events, and there are 3"):
        fit_mil(cohort["cache"], table=table, **OUTCOMES["survival"], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_3_percent_events_give_finite_scores(tmp_path):
    bags, table = planted(134, patches=2)
    table["dead"] = (table["days"].rank(method="first") <= 4).astype(int)
    cache = write_cache(tmp_path / "cache", table["patient_id"], bags)
    (run,) = fit_mil(cache, table=table, **OUTCOMES["survival"], **QUICK, batch_size=8, out=tmp_path / "run").runs
    assert np.isfinite(run.predictions["score"]).all()
    assert np.isfinite(pd.read_csv(tmp_path / "run/curves.csv")[["train_loss", "validation_loss"]]).all(axis=None)


def test_jiangs_preset_trains_on_cached_views_and_scores_the_plain_features(cohort, tmp_path, caplog):
    bags, table = planted()
    for patient, bag in zip(table["patient_id"], bags, strict=True):
        add_slide(tmp_path / "cache", patient, bag, views=np.stack([bag + 1, bag - 1], axis=1))
    options = {**BINARY, "epochs": 1, "preset": "jiang", "l1": 0.01, "learning_rate": 1e-3}
    (augmented,) = fit_mil(tmp_path / "cache", table=table, **options, out=tmp_path / "views").runs
    with caplog.at_level(logging.INFO):
        (plain,) = fit_mil(**cohort, **options, out=tmp_path / "plain").runs
    assert "Training without augmentation" in caplog.text
    assert augmented.metrics["AUC"] > 0.8
    assert not np.allclose(augmented.predictions["score"], plain.predictions["score"], atol=1e-3)
    again = predict(tmp_path / "views", cohort["cache"], out=tmp_path / "again.csv").predictions
    assert again["score"].tolist() == pytest.approx(augmented.predictions["score"].tolist(), abs=1e-5)
    with pytest.raises(DataError, match="has no augmented views"):
        fit_mil(**cohort, **BINARY, augment="on", out=tmp_path / "run")


def test_chius_preset_selects_searches_and_makes_five_folds(cli, tmp_path):
    bags, table = planted(20, patches=6)
    for patient, bag in zip(table["patient_id"], bags, strict=True):
        quality = {"focus": np.r_[10, np.full(len(bag) - 1, 99)], "coverage": np.r_[0, 0.1, np.ones(len(bag) - 2)]}
        add_slide(tmp_path / "cache", patient, bag, quality=quality)
    table.to_csv(tmp_path / "t.csv", index=False)
    words = "--label", "mutant", "--preset", "chiu", "--epochs", 1, "--out", tmp_path / "run"
    shown = cli("fit-mil", tmp_path / "cache", "--table", tmp_path / "t.csv", *words).stdout
    assert "20 patches, focus at most 50\n  Left out 20 patches, coverage at most 0.2" in shown
    assert "by transmil" in shown
    splits = pd.read_csv(tmp_path / "run/splits.csv")
    assert pd.crosstab(splits["split"], splits["role"]).to_numpy().tolist() == [[4, 12, 4]] * 5
    chosen = [each["chosen"] for each in json.loads((tmp_path / "run/metrics.json").read_text())["splits"]]
    assert all(each in ({"dropout": 0}, {"dropout": 0.25}) for each in chosen)


def test_survival_refuses_one_bag_a_step(cohort, tmp_path):
    with pytest.raises(UsageError, match="`batch_size` 2 or more"):
        fit_mil(**cohort, **OUTCOMES["survival"], preset="chiu", out=tmp_path)


def test_an_identical_call_returns_the_finished_run_without_importing_torch(cohort, tmp_path):
    options = {name: str(path) for name, path in cohort.items()} | BINARY | {"out": str(tmp_path)}
    first = fit_mil(**options)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert fit_mil(**options) == first
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    code = f"import sys, featcache; featcache.fit_mil(**{options}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
