"""When a run is out of date: only if its data, or something that the user stated, has changed."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest

from featcache.cache.store import Cache
from featcache.commands.fit_mil import FitOptions, fit_mil, why_out_of_date
from featcache.commands.predict import predict
from featcache.mil.heads.registry import HEADS
from featcache.mil.runs.run import load_model
from featcache.mil.training.presets import DEFAULT_OPTIONS
from featcache_stats.common.errors import DataError
from featcache_stats.common.options import option, parse
from tests.mil.helpers import QUICK

RELEASED = Path(__file__).parents[2] / "formats/v1"
STORED_RUNS = {"v1": RELEASED / "run", "v2": RELEASED.parent / "run_v2"}  # both trained on the cache of v1
AS_RELEASED = {"label": "mutation", "head": "abmil", "repeats": 1, "epochs": 5, "hidden": 4}


@dataclass(frozen=True, kw_only=True)
class LaterOptions(FitOptions):
    warmup: int = option("An option of a later version.", 5)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=[*STORED_RUNS, "current"])
def call(request, cohort, tmp_path):
    """The arguments of a fit whose run is finished."""
    if request.param in STORED_RUNS:
        out = shutil.copytree(STORED_RUNS[request.param], tmp_path / "run")
        return {"cache": RELEASED / "cache", "table": RELEASED / "clinical.csv", **AS_RELEASED, "out": out}
    arguments = {**cohort, "label": "mutant", **QUICK, "head": "abmil", "out": tmp_path / "run"}
    fit_mil(**arguments)
    return arguments


def reasons(arguments, kind=FitOptions, **changes):
    return why_out_of_date(parse(kind, arguments | changes))


@pytest.mark.parametrize("version", STORED_RUNS)
def test_a_stored_run_gives_the_scores_that_it_gave(version, tmp_path):
    written = pd.read_csv(STORED_RUNS[version] / "predictions.csv")["score"]
    again = predict(STORED_RUNS[version], RELEASED / "cache", out=tmp_path / "scores.csv").predictions
    assert again["score"].tolist() == pytest.approx(written.tolist(), abs=1e-4)


def test_stored_signatures_still_know_their_slides():
    assert set(load_model(STORED_RUNS["v2"]).predict(Cache(RELEASED / "cache").open_set().dataset())["models"]) == {1}


def test_a_new_option_changes_nothing_until_it_is_stated(call):
    assert reasons(call, LaterOptions) == []
    assert reasons(call, LaterOptions, warmup=9) == ["warmup: null against 9"]


def test_new_defaults_neither_retrain_a_run_nor_enter_one_that_resumes(call, monkeypatch):
    before = contents(call["out"])
    monkeypatch.setitem(DEFAULT_OPTIONS, "folds", 3)
    monkeypatch.setitem(HEADS, "abmil", replace(HEADS["abmil"], defaults={"learning_rate": 0.5}))
    assert reasons(call) == []
    finished = fit_mil(**call)
    assert finished.runs[0].splits == 4
    assert contents(call["out"]) == before

    scores = finished.predictions
    (call["out"] / "models/split-02.safetensors").unlink()
    assert reasons(call) == ["it is unfinished"]
    pd.testing.assert_frame_equal(fit_mil(**call, overwrite=True).predictions, scores, atol=1e-4)
    assert contents(call["out"]).keys() == before.keys()
    assert fit_mil(**call, overwrite=True).runs[0].splits == 3


def test_what_is_stated_or_no_longer_stated_counts_unless_it_comes_to_the_same(call):
    assert reasons(call, folds=4, device="cpu", memory=1, allow_twins=True) == []
    assert reasons(call, folds=3) == ["folds: 4 against 3"]
    assert reasons(call, head=None) == ['head: "abmil" against "auto"']
    assert reasons(call, l1=0) == ["l1: null against 0.0"]
    table = pd.read_csv(call["table"])
    assert reasons(call, table=table.assign(note="new")[::-1]) == []
    assert "split_file: false against true" in reasons(call, repeats=None, split_file=call["out"] / "splits.csv")


def test_unknown_keys_are_ignored_and_missing_ones_are_damage(cohort, tmp_path):
    run = fit_mil(**cohort, label="mutant", **QUICK, out=tmp_path / "run")
    path = run.folder / "settings.json"
    manifest = json.loads(path.read_text()) | {"of_a_later_version": 1}
    manifest["schedules"][0]["warmup"] = manifest["options"]["warmup"] = 5
    del manifest["options"]["drop_edge"]
    path.write_text(json.dumps(manifest))
    assert reasons(cohort, label="mutant", **QUICK, out=run.folder) == []
    assert predict(run.folder, cohort["cache"], out=tmp_path / "scores.csv").cross_validated == 48
    path.write_text(json.dumps(manifest | {"splits": "many"}))
    with pytest.raises(DataError, match=r"settings\.json is damaged"):
        predict(run.folder, cohort["cache"], out=tmp_path / "scores.csv")
