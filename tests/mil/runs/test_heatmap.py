import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logit

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.commands.fit_mil import fit_mil
from featcache.commands.heatmap import heatmap
from featcache.commands.predict import predict
from featcache_stats.common.errors import DataError
from tests.mil.helpers import OUTCOMES, QUICK, add_slide, grid, planted, write_cache

HOT = [2, 3, 6, 7]  # the top right quarter of a grid of 4 by 4
GEOMETRY = {"footprint": 32.0, "width": 256, "height": 192, "bounds_x": 64, "bounds_y": 32}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A model for which a patient is positive if a few patches are high in the first feature."""
    folder, (bags, table) = tmp_path_factory.mktemp("sparse"), planted(64, strength=0)
    for bag, positive in zip(bags, table["mutant"], strict=True):
        bag[:2, 0] += 8 * positive
    write_cache(folder / "cache", table["patient_id"], bags)
    return fit_mil(folder / "cache", table=table, label="mutant", head="abmil", repeats=1, out=folder / "run").runs[0]


def hot_features():
    features = np.random.default_rng(9).standard_normal((16, 8))
    features[HOT, 0] += 8
    return features


def holds(path, colour):
    return np.abs(np.asarray(Image.open(path).convert("RGB"), int) - colour).max(-1) < 12


def test_the_planted_patches_are_marked_in_the_table_the_geojson_the_picture_and_the_gallery(cli, run, tmp_path):
    pixels, coords, name = PixelSpool(), np.add(grid(16), (64, 32)), "$a_$ 病理.1"
    for row in range(1, 16):
        pixels.add(row, encode_image(np.full((32, 32, 3), (0, 255, 0) if row in HOT else (255, 0, 255), np.uint8)))
    thumbnail = np.full((48, 64, 3), 255, np.uint8)
    add_slide(tmp_path / "c", name, hot_features(), record=GEOMETRY, coords=coords, thumbnail=thumbnail, pixels=pixels)
    assert "(external)" in cli("heatmap", run.folder, tmp_path / "c", name, "--out", tmp_path, "--gallery", 4).stdout

    table = pd.read_csv(tmp_path / f"{name}.csv")
    assert table[["x", "y"]].to_numpy().tolist() == coords.tolist()
    assert sorted(table["score"].nlargest(4).index) == sorted(table["attention"].nlargest(4).index) == HOT
    assert table["attention"].sum() == pytest.approx(1)

    tiles = json.loads((tmp_path / f"{name}.geojson").read_text())["features"]
    assert tiles[6]["geometry"]["coordinates"] == [[[64, 32], [96, 32], [96, 64], [64, 64], [64, 32]]]
    assert tiles[6]["properties"]["measurements"] == pytest.approx(table.loc[6].drop(["x", "y"]).to_dict())

    picture = np.asarray(Image.open(tmp_path / f"{name}.png").convert("RGB"), int)
    warmth = (picture[..., 0] - picture[..., 2])[:, picture.shape[1] // 3 : 2 * picture.shape[1] // 3]
    (hot_y, hot_x), (cold_y, cold_x) = (np.median(np.nonzero(each), axis=1) for each in (warmth > 40, warmth < -40))
    assert hot_x > cold_x
    assert hot_y < cold_y

    green, magenta = (
        np.nonzero(holds(tmp_path / f"{name}.gallery.png", each))[0] for each in ((0, 255, 0), (255, 0, 255))
    )
    assert green.max() < magenta.min()


@pytest.mark.parametrize(("head", "kind"), [("mean", "survival"), ("transmil", "multiclass"), ("linear", "numeric")])
def test_a_training_slide_is_drawn_only_by_the_models_that_never_saw_it(cohort, tmp_path, head, kind):
    bags, table = planted()
    bags[5] = bags[5][:1]  # so that the patch's score is the patient's
    write_cache(tmp_path / "cache", table["patient_id"], bags)
    (run,) = fit_mil(
        tmp_path / "cache", table=table, **OUTCOMES[kind], **QUICK | {"head": head}, out=tmp_path / "run"
    ).runs
    add_slide(tmp_path / "other", "renamed", bags[5], coords=grid(1))
    (slide,) = heatmap(run.folder, tmp_path / "other", "renamed", out=tmp_path / "maps").slides
    assert (slide.origin, slide.gallery) == ("cross-validated", None)
    assert pd.read_csv(slide.table)["score"].item() == pytest.approx(run.predictions["score"]["p005"], abs=1e-4)


def test_imported_slides_are_drawn_as_far_as_they_can_be(run, tmp_path, caplog):
    cache = tmp_path / "cache"
    add_slide(cache, "bare", hot_features(), coords=grid(16, side=448))
    add_slide(cache, "microns", hot_features() + 1, coords=grid(16), record={"in_microns": True})
    add_slide(cache, "nowhere", hot_features() + 2)
    with pytest.raises(DataError, match='"nowhere" has no positions'):
        heatmap(run.folder, cache, ["bare", "nowhere"], out=tmp_path / "maps")
    with pytest.raises(DataError, match='did you mean "microns"'):
        heatmap(run.folder, cache, "micron", out=tmp_path / "maps")
    assert not (tmp_path / "maps").exists()
    bare, microns = heatmap(run.folder, cache, ["bare", "microns"], out=tmp_path / "maps").slides
    assert json.loads(bare.geojson.read_text())["features"][0]["geometry"]["coordinates"][0][2] == [448, 448]
    assert (microns.geojson, microns.image.exists()) == (None, True)
    assert "`slide_mpp`" in caplog.text


def test_a_patient_stands_for_all_of_their_slides(run, tmp_path):
    for name in ("TCGA-AA-0001-01Z-00-DX1.a", "TCGA-AA-0001-01Z-00-DX2.b", "TCGA-AA-0002-01Z-00-DX1.c"):
        add_slide(tmp_path / "c", name, hot_features(), record=GEOMETRY, coords=grid(16))
    drawn = heatmap(run.folder, tmp_path / "c", "TCGA-AA-0001", out=tmp_path).slides
    assert [each.slide_id[-1] for each in drawn] == ["a", "b"]


def colours_of(slide):
    return [tile["properties"]["color"] for tile in json.loads(slide.geojson.read_text())["features"]]


@pytest.mark.parametrize("kind", ["survival", "binary"])
def test_a_score_has_one_colour_on_every_slide_however_they_are_asked_for(cohort, tmp_path, kind):
    (run,) = fit_mil(**cohort, **OUTCOMES[kind], **QUICK | {"head": "mean"}, out=tmp_path / "run").runs
    features = np.zeros((8, 8))
    features[:, 0] = np.linspace(-6, 6, 8)
    add_slide(tmp_path / "c", "low", features[:5], coords=grid(5))
    add_slide(tmp_path / "c", "high", features[4:], coords=grid(4))
    add_slide(tmp_path / "alone", "high", features[4:], coords=grid(4))
    high, low = heatmap(run.folder, tmp_path / "c", "all", out=tmp_path / "both").slides
    (alone,) = heatmap(run.folder, tmp_path / "alone", "high", out=tmp_path / "one").slides
    assert colours_of(low)[-1] == colours_of(high)[0]
    assert colours_of(high) == colours_of(alone)
    assert len({tuple(colour) for colour in colours_of(low) + colours_of(high)}) == 8


def test_patches_whose_probabilities_saturate_keep_their_own_colours(run, tmp_path):
    features = np.zeros((4, 8))
    features[:, 0] = [6, 9, 12, 15]
    add_slide(tmp_path / "c", "sure", features, coords=grid(4))
    (slide,) = heatmap(run.folder, tmp_path / "c", "sure", out=tmp_path).slides
    table = pd.read_csv(slide.table)
    assert list(table.columns) == ["x", "y", "score", "attention", "log_odds"]
    assert table["score"].between(0.99, 1).all()
    assert table["log_odds"].tolist() == pytest.approx(logit(table["score"]).tolist(), rel=1e-3)
    assert len({tuple(colour) for colour in colours_of(slide)}) == 4


def test_the_picture_has_the_score_that_predict_gives_the_patient_and_a_true_scale_bar(run, tmp_path):
    names = ("TCGA-AA-0001-01Z-00-DX1", "TCGA-AA-0001-01Z-00-DX2", "TCGA-AA-0001-01A-01-TS1")
    for shift, name in enumerate(names):
        add_slide(tmp_path / "c", name, hot_features() - 3 * shift, record=GEOMETRY | {"mpp": 2.0}, coords=grid(16))
    expected = predict(run.folder, tmp_path / "c", out=tmp_path / "scores.csv").predictions["score"].item()
    (slide,) = heatmap(run.folder, tmp_path / "c", names[0], out=tmp_path).slides
    assert slide.score == pytest.approx(expected)
    figure = slide.plot()
    assert f"log odds {logit(expected):+.2f}" in " ".join(figure.get_suptitle().split())
    (bar,) = figure.axes[0].artists
    assert (bar.txt_label.get_text(), bar.size_bar.get_children()[0].get_width()) == ("50 µm", 25)


def test_all_and_patterns_take_the_slides_that_the_run_would_and_that_can_be_drawn(run, tmp_path, caplog):
    cache = tmp_path / "c"
    for shift, name in enumerate(("a[1]", "a1", "TCGA-AA-0001-01A-01-TS1")):
        add_slide(cache, name, hot_features()[:2] + shift, coords=grid(2))
    add_slide(cache, "nowhere", hot_features())

    def drawn(*names):
        return [slide.slide_id for slide in heatmap(run.folder, cache, names, out=tmp_path / "maps").slides]

    assert drawn("all", "a?") == ["a1", "a[1]"]
    assert '"nowhere" has no positions' in caplog.text
    assert drawn("a[1]") == ["a[1]"]
    for pattern, message in {"b*": "no slide or patient matches", "TCGA*": "frozen", "no*": "no positions"}.items():
        with pytest.raises(DataError, match=message):
            drawn(pattern)


def test_a_released_run_has_the_scale_of_its_own_patients(tmp_path):
    released = Path(__file__).parents[2] / "formats" / "v1"
    (slide,) = heatmap(released / "run", released / "cache", "*-001", out=tmp_path).slides
    scores = pd.read_csv(released / "run" / "predictions.csv", index_col="patient_id")["score"]
    (scale,) = slide.data.scales
    assert (scale.centre, scale.spread) == pytest.approx((logit(scores.mean()), logit(scores).std(ddof=0)))
    assert slide.score == pytest.approx(scores["synthetic-001"])


def test_a_patient_whom_a_split_left_out_has_the_score_that_predict_gives(tmp_path):
    bags, table = planted(24)
    for slide_id, bag in zip(table["patient_id"], bags, strict=True):
        add_slide(tmp_path / "cache", slide_id, bag, coords=grid(len(bag)))
    first = table[["patient_id"]].assign(split=1, role=["test"] * 4 + ["train"] * 20)
    second = first[1:].assign(split=2, role=["train"] * 19 + ["test"] * 4)
    options = OUTCOMES["numeric"] | QUICK | {"repeats": None, "split_file": pd.concat([first, second])}
    fit_mil(tmp_path / "cache", table=table, **options, out=tmp_path / "run")
    scores = predict(tmp_path / "run", tmp_path / "cache").predictions.loc["p000"]
    (drawn,) = heatmap(tmp_path / "run", tmp_path / "cache", "p000", out=tmp_path / "maps").slides
    assert (scores["models"], drawn.score) == (2, pytest.approx(scores["score"]))
