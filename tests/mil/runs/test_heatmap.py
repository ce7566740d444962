import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.commands.fit_mil import fit_mil
from featcache.commands.heatmap import heatmap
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
    assert tiles[6]["properties"]["measurements"] == pytest.approx(table.loc[6, ["score", "attention"]].to_dict())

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
    (run,) = fit_mil(tmp_path / "cache", table=table, **OUTCOMES[kind], **QUICK, head=head, out=tmp_path / "run").runs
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
