"""A run on two feature sets whose grids and widths differ."""

import shutil

import numpy as np
import pandas as pd
import pytest

import featcache
from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import Cache
from featcache.commands.package import package
from featcache.synthetic.cohort import write_slides
from featcache_stats.common.errors import DataError, UsageError
from tests.mil.helpers import OUTCOMES, QUICK, grid, planted

NOISE, _ = planted(patches=6, width=5, strength=0, seed=1)
SIGNAL, TABLE = planted()
IDS = TABLE["patient_id"]


def write_set(cache, name, encoder, bags, ids=IDS):
    feature_set = Cache(cache).create_set(name, Recipe({"encoder": encoder}, {}))
    for slide_id, bag in zip(ids, bags, strict=False):
        record = SlideRecord(slide_id=slide_id, fingerprint=f"{name}-{slide_id}", footprint=32, width=128, height=128)
        feature_set.commit(record, SlideData(features=bag, coords=grid(len(bag))))


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The last patient has no slide in the second set."""
    folder = tmp_path_factory.mktemp("sets")
    write_set(folder / "cache", "noise", "one", NOISE)
    write_set(folder / "cache", "signal", "two", SIGNAL[:-1])
    call = {"cache": folder / "cache", "table": TABLE, **OUTCOMES["survival"], "out": folder / "run"}
    call |= QUICK | {"head": "auto", "epochs": 1, "l2": 0.1, "features": ["noise", "signal"]}
    return call, featcache.fit_mil(**call)


def test_the_set_that_validates_better_gets_the_share(both):
    call, result = both
    (run,) = result.runs
    assert pd.DataFrame(run.members).groupby("features")["share"].sum()["signal"] > 0.6
    assert run.metrics["C-index"] > 0.75
    assert run.excluded_patients['no patch in set "signal"'] == [IDS.iloc[-1]]
    assert "abmil (a variant of Ilse et al.'s ABMIL)" in str(result)
    assert featcache.fit_mil(**call) == result
    with pytest.raises(DataError, match="other settings or data"):
        featcache.fit_mil(**call | {"features": "noise"})
    with pytest.raises(UsageError, match="names one set twice"):
        featcache.fit_mil(**call | {"features": ["noise", "noise"]})


def test_a_change_to_the_second_set_puts_the_run_out_of_date(both, tmp_path):
    call, _ = both
    cache = shutil.copytree(call["cache"], tmp_path / "cache")
    write_set(cache, "signal", "two", [SIGNAL[0][:3]])
    with pytest.raises(DataError, match="other slides"):
        featcache.fit_mil(**call | {"cache": cache})


def test_predict_finds_each_set_by_its_recipe_and_agrees_with_arrays(both, tmp_path):
    call, result = both
    again = featcache.predict(call["out"], call["cache"]).predictions
    assert again["score"].to_numpy() == pytest.approx(result.predictions["score"], abs=1e-4)

    new = [planted(4, patches=6, width=5, seed=2)[0], planted(4, seed=3)[0]]
    write_set(tmp_path / "cache", "b", "one", new[0], "wxyz")
    with pytest.raises(DataError, match="trained on other features"):
        featcache.predict(call["out"], tmp_path / "cache")
    write_set(tmp_path / "cache", "a", "two", new[1], "wxyz")
    scores = featcache.predict(call["out"], tmp_path / "cache").predictions["score"].to_numpy()
    package(call["out"], out=tmp_path / "model")
    model = featcache.load_model(tmp_path / "model")
    assert model.predict(list(zip(*new, strict=True)))["score"].to_numpy() == pytest.approx(scores, abs=1e-4)
    with pytest.raises(UsageError, match="tuple of 2"):
        model.predict(new[0])

    for name, place in ((None, 0), ("a", 1)):
        (slide,) = featcache.heatmap(call["out"], tmp_path / "cache", "w", features=name, out=tmp_path / "maps").slides
        expected = model.explain(new[place][0], feature_set=place)
        assert slide.to_frame()[["score", "attention"]].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-4)
        assert np.sum(expected["attention"]) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_extract_like_makes_every_set(tmp_path):
    write_slides(tmp_path / "slides", {f"p{number}": number % 2 for number in range(8)}, size=(900, 480))
    for name, mpp in (("fine", 0.5), ("coarse", 1.0)):
        featcache.extract(tmp_path / "slides", cache=tmp_path / "cache", encoder="colors", name=name, mpp=mpp)
    table = pd.DataFrame({"patient_id": [f"p{number}" for number in range(8)], "label": [0, 1] * 4})
    run = featcache.fit_mil(
        tmp_path / "cache", table=table, label="label", features=["fine", "coarse"], **QUICK, out=tmp_path / "run"
    )
    featcache.extract(tmp_path / "slides", cache=tmp_path / "other", like=run.folder)
    for source in ("other", "slides"):
        scores = featcache.predict(run.folder, tmp_path / source).predictions
        assert scores["score"].to_numpy() == pytest.approx(run.predictions["score"], abs=1e-4)


def test_each_set_is_explained_and_a_patient_is_scored_by_all_of_them(both, tmp_path):
    call, result = both
    model = package(result.folder, out=tmp_path / "model").folder
    for run, shown, bags in ((result.folder, "signal", SIGNAL), (model, None, NOISE)):
        options = {"table": TABLE[:6], "features": shown}
        expected = featcache.predict(run, call["cache"], **options).predictions["score"]
        explored = featcache.explore(call["cache"], run=run, **options, morphologies=2, out=tmp_path / "cohort")
        np.testing.assert_allclose(explored.slides["score"], expected, atol=1e-5)
        with featcache.view(run, call["cache"], **options) as viewer:
            listed = viewer.to_frame().set_index("patient_id")["score"]
        np.testing.assert_allclose(listed[expected.index], expected, atol=1e-5)
        (drawn,) = featcache.heatmap(run, call["cache"], IDS[0], **options, out=tmp_path / "maps").slides
        assert (len(drawn.to_frame()), drawn.score) == (len(bags[0]), pytest.approx(expected.iloc[0], abs=1e-5))
