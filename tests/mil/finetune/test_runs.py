import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

from featcache.commands.explore import explore
from featcache.commands.fit_mil import fit_mil
from featcache.commands.heatmap import heatmap
from featcache.commands.predict import predict
from featcache.mil.finetune.tuner import Tuner
from featcache_stats.common.errors import DataError, UsageError
from tests.encoders.helpers import save_timm, small_network
from tests.mil.finetune.helpers import recognisable, write_pixels

MODES = ["end-to-end", "patch", "gdmil"]
QUICK = {"repeats": 1, "epochs": 2, "patch_epochs": 2, "hidden": 16, "encoder": small_network(), "device": "cpu"}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    pixels, table = recognisable(32, patches=8, striped=0.5)
    return write_pixels(tmp_path_factory.mktemp("cache"), pixels), table


def fit(cohort, out, mode, **options):
    outcome = {} if "time" in options else {"label": "mutant"}
    return fit_mil(cohort[0], table=cohort[1], out=out, finetune=mode, **QUICK | outcome | options).runs[0]


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("mode", "freeze"), [("end-to-end", False), ("patch", True), ("gdmil", False)])
def test_a_tuned_run_finds_the_signal_and_serves_like_any_other(cohort, tmp_path, cli, mode, freeze):
    before = files_of(cohort[0])
    run = fit(cohort, tmp_path / "run", mode, freeze=freeze, encoder_rate=3e-3, learning_rate=1e-2, epochs=4)
    assert run.metrics["AUC"] > 0.85
    assert files_of(cohort[0]) == before

    saved = load_file(run.folder / "models" / "split-01.safetensors")
    for name, weight in small_network().state_dict().items():
        found = [value for key, value in saved.items() if key.endswith(f"backbone.{name}")]
        if name.endswith("0.weight"):
            assert [torch.equal(each, weight) for each in found] == ([] if freeze and name[0] != "2" else [False])

    again = predict(run.folder, cohort[0], out=tmp_path / "again.csv", encoder=small_network(), device="cpu")
    np.testing.assert_allclose(again.predictions["score"], run.predictions["score"], atol=1e-4)
    (drawn,) = heatmap(run.folder, cohort[0], ["p03"], out=tmp_path / "maps", encoder=small_network()).slides
    assert len(pd.read_csv(drawn.table)) == 8


@pytest.mark.gpu
@pytest.mark.parametrize(("mode", "freeze"), [("end-to-end", False), ("patch", True), ("gdmil", False)])
def test_a_run_tuned_on_a_gpu_gives_its_scores_on_any_device(cohort, tmp_path, mode, freeze):
    rates = {"encoder_rate": 3e-3, "learning_rate": 1e-2, "epochs": 4}
    run = fit(cohort, tmp_path / "run", mode, freeze=freeze, device="cuda", **rates)
    assert run.metrics["AUC"] > 0.85
    for device in ("cuda", "cpu"):
        again = predict(run.folder, cohort[0], out=tmp_path / f"{device}.csv", encoder=small_network(), device=device)
        np.testing.assert_allclose(again.predictions["score"], run.predictions["score"], atol=5e-4)


@pytest.mark.parametrize("head", ["abmil", "transmil"])
def test_end_to_end_learns_survival_with_attention(cohort, tmp_path, head):
    options = {"time": "days", "event": "dead", "head": head, "encoder_rate": 1e-2, "learning_rate": 1e-2}
    risks = fit(cohort, tmp_path, "end-to-end", **options).predictions["score"]
    assert roc_auc_score(cohort[1]["mutant"], risks) > 0.75


def test_jobs_that_share_the_splits_give_the_run_of_one_job(cohort, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        whole = fit(cohort, tmp_path / "whole", "gdmil", augment="on")
    assert "Fine-tuning 4 splits on cpu will take up to about" in caplog.text
    assert fit(cohort, tmp_path / "shared", "gdmil", augment="on", split="2/2").finished_splits == 2
    pd.testing.assert_frame_equal(
        fit(cohort, tmp_path / "shared", "gdmil", augment="on").predictions, whole.predictions
    )


@pytest.mark.parametrize("mode", MODES)
def test_the_test_patients_labels_change_nothing(cohort, tmp_path, mode):
    cache, table = cohort
    roles = pd.DataFrame(
        {"patient_id": table["patient_id"], "role": np.repeat(["train", "validation", "test"], [16, 8, 8])}
    )
    flipped = table.assign(mutant=np.where(roles["role"] == "test", 1 - table["mutant"], table["mutant"]))
    options = {"split_file": roles, "repeats": None, "score_threshold": 0.51}
    runs = [fit((cache, each), tmp_path / str(number), mode, **options) for number, each in enumerate([table, flipped])]
    pd.testing.assert_frame_equal(*(run.predictions for run in runs))


def null_auc(folder, mode, seeds):
    found = []
    for seed in seeds:
        pixels, table = recognisable(40, seed=seed)
        cohort = write_pixels(folder / f"cache{seed}", pixels, encoder=small_network(width=32)), table
        options = {"encoder": small_network(width=32), "encoder_rate": 0.01, "patch_epochs": 8, "learning_rate": 0.01}
        found.append(fit(cohort, folder / f"run{seed}", mode, **options, epochs=8, augment="off").metrics["AUC"])
    return np.mean(found)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_random_labels_on_recognisable_patients_stay_at_chance(tmp_path, mode):
    assert 0.38 < null_auc(tmp_path, mode, range(5)) < 0.6


@pytest.mark.slow
def test_an_encoder_tuned_on_every_patient_would_be_caught(tmp_path, monkeypatch):
    honest = Tuner.candidates

    def leaking(self, task, number, split):
        return honest(self, task, number, replace(split, train=np.arange(40)))

    monkeypatch.setattr(Tuner, "candidates", leaking)
    assert null_auc(tmp_path, "gdmil", range(2)) > 0.65


def test_a_folder_encoder_is_tuned_from_the_command_line(tmp_path, cli):
    pixels, table = recognisable(24, patches=4)
    save_timm(tmp_path / "model", "test_vit")
    cache = write_pixels(tmp_path / "cache", pixels, encoder=tmp_path / "model")
    table.to_csv(tmp_path / "table.csv", index=False)
    data = ["--table", tmp_path / "table.csv", "--label", "mutant"]
    words = ["fit-mil", cache, *data, "--out", tmp_path / "run", "--finetune", "patch", "--freeze", "--repeats", 1]
    assert "give the same one with --encoder" in cli(*words, status=2).stderr
    cli(*words, "--encoder", tmp_path / "model", "--patch-epochs", 1, "--epochs", 1)
    cli("compare-clinical", *data, "--scores", tmp_path / "run", "--out", tmp_path / "report", "--bootstrap", 100)
    assert pd.read_csv(tmp_path / "report" / "comparison.csv")["n"].tolist() == [24]


def test_what_cannot_be_tuned_is_explained(cohort, tmp_path):
    pixels = recognisable(32, patches=8)[0]
    bare = write_pixels(tmp_path / "bare", pixels, kept=slice(0), prefix="p")
    with pytest.raises(DataError, match=r"keep.pixels"):
        fit((bare, cohort[1]), tmp_path / "a", "patch")
    with pytest.raises(UsageError, match="no weights to fine-tune"):
        fit(
            (write_pixels(tmp_path / "colors", pixels, encoder="colors"), cohort[1]),
            tmp_path / "b",
            "patch",
            encoder=None,
        )
    with pytest.raises(UsageError, match="needs a `label`"):
        fit(cohort, tmp_path / "c", "gdmil", time="days", event="dead")
    with pytest.raises(UsageError, match="`freeze` needs `finetune`"):
        fit(cohort, tmp_path / "d", None, freeze=True)
    run = fit(cohort, tmp_path / "run", "patch", patch_epochs=1)
    with pytest.raises(DataError, match="needs cached pixels"):
        predict(run.folder, bare, out=tmp_path / "scores.csv", encoder=small_network())
    with pytest.raises(DataError, match="needs cached pixels"):
        heatmap(run.folder, bare, ["p00"], out=tmp_path / "maps", encoder=small_network())


def test_a_tuned_run_is_explored_with_the_scores_of_its_heatmaps(cohort, tmp_path):
    run = fit(cohort, tmp_path / "run", "patch", freeze=True, head="abmil", epochs=1, patch_epochs=1)
    options = {"table": cohort[1][:2], "encoder": small_network(), "device": "cpu"}
    explored = explore(cohort[0], run=run.folder, **options, morphologies=2, out=tmp_path / "cohort")
    np.testing.assert_allclose(explored.slides["score"], run.predictions["score"][:2], atol=1e-5)
    drawn = heatmap(run.folder, cohort[0], ["all"], **options, gallery=0, out=tmp_path / "maps").slides
    by_patch = pd.concat(slide.to_frame() for slide in drawn)["score"]
    clusters = explored.morphologies
    assert clusters["share"] @ clusters["score"] == pytest.approx(by_patch.mean(), abs=1e-5)
