import json
import shutil
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from featcache.cache import arrays
from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData
from featcache.cache.store import Cache
from featcache_stats.common.errors import DamagedSlideError, DataError, SlideError, UsageError
from tests.cache.helpers import RECIPE, slide_data, slide_record


def test_plain_zarr_reads_a_slide(root, features):
    data = slide_data()
    features.commit(slide_record(patient_id="007"), data)
    group = zarr.open_group(root, mode="r")
    assert list(group) == ["set"]
    assert list(group["set"]) == ["a"]
    assert group["set"].attrs["recipe"] == RECIPE.to_json()
    slide = group["set/a"]
    assert (slide.attrs["footprint"], slide.attrs["mpp"], slide.attrs["patient_id"]) == (448, 0.5, "007")
    assert slide["features"].dtype == np.float16
    np.testing.assert_array_equal(slide["features"][:], data.features)
    np.testing.assert_array_equal(slide["coords"][:], data.coords)
    focus = slide["quality"].attrs["columns"].index("focus")
    np.testing.assert_array_equal(slide["quality"][:, focus], data.quality["focus"])


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(
    rows=st.integers(1, 60),
    dimension=st.integers(1, 20),
    slide_id=st.from_regex(r"[a-zé1][a-z é.\[\]()*?#:%]{0,12}", fullmatch=True),
)
def test_any_slide_comes_back_as_written(rows, dimension, slide_id):
    data = slide_data(rows, dimension)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "CHUNK_BYTES", 256)
        Cache(folder).create_set("set", RECIPE).commit(slide_record(slide_id), data)
        features = Cache(folder).open_set()
        assert list(features.records()) == [slide_id]
        np.testing.assert_array_equal(features.features(slide_id), data.features)
        np.testing.assert_array_equal(features.mask(slide_id), data.mask)
        np.testing.assert_array_equal(features.quality(slide_id)["tissue"], data.quality["tissue"])


def test_a_slide_of_5000_wide_patches_takes_few_files(root, features):
    features.commit(slide_record(), slide_data(5000, 3072))
    assert 1 + len(list((root / "set/a").rglob("*"))) <= 24


def test_features_that_are_all_zero_are_stored(features):
    features.commit(slide_record(), SlideData(features=np.zeros((3, 4))))
    np.testing.assert_array_equal(features.features("a"), np.zeros((3, 4)))


def test_pixels_are_read_at_random_across_shards(features, monkeypatch):
    monkeypatch.setattr(arrays, "PIECE_BYTES", 500)
    monkeypatch.setattr(arrays, "SHARD_BYTES", 5000)
    features.commit(slide_record(), slide_data(kept=range(39, 0, -1)))
    pixels = features.pixels("a")
    assert pixels.rows.tolist() == list(range(1, 40))
    assert pixels.read([38, 0])[:, 0, 0, 0].tolist() == [39, 1]
    assert pixels.read()[:, 0, 0, 0].tolist() == list(range(1, 40))


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "harm",
    [
        lambda slide: (slide / "features/c.0.0").unlink(),
        lambda slide: (slide / "features/c.0.0").write_bytes(b""),
        lambda slide: (slide / "features/c.0.0").write_bytes(b"ab"),
        lambda slide: (slide / "features/c.0.0").write_bytes((slide / "features/c.0.0").read_bytes()[:-9]),
        lambda slide: flip(slide / "features/c.0.0"),
        lambda slide: shutil.rmtree(slide / "features"),
        lambda slide: (slide / "features/zarr.json").write_text("{}"),
        lambda slide: (slide / "zarr.json").write_text((slide / "zarr.json").read_text().replace("448", "449")),
        lambda slide: (slide / "zarr.json").write_text(""),
    ],
)
def test_damage_is_an_error_that_names_the_slide(root, features, harm):
    features.commit(slide_record(), slide_data())
    harm(root / "set/a")
    with pytest.raises(DamagedSlideError, match='slide "a" of set "set" is damaged'):
        features.features("a")


def test_a_slide_copied_from_another_set_is_not_used(root, features):
    other = Cache(root).create_set("other", Recipe({"encoder": "other"}, {}))
    other.commit(slide_record(), slide_data())
    shutil.copytree(root / "other/a", root / "set/a")
    with pytest.raises(DamagedSlideError, match="another recipe"):
        features.features("a")


@pytest.mark.parametrize("value", [np.nan, np.inf, 70_000])
def test_nothing_beyond_float16_is_stored(features, value):
    with pytest.raises(SlideError, match="float16"):
        features.commit(slide_record(), SlideData(features=np.full((2, 2), value)))
    assert not features.records()


def test_a_changed_slide_replaces_every_file_of_the_old_one(root, features):
    features.commit(slide_record(), slide_data(kept=[1]))
    data = replace(slide_data(7, seed=1), pixels=None)
    features.commit(slide_record(fingerprint="two"), data)
    np.testing.assert_array_equal(features.features("a"), data.features)
    assert "pixels" not in list(zarr.open_group(root / "set/a", mode="r"))


@pytest.mark.parametrize("slide_id", ["../escape", "a/b", "", ".hidden", "zarr.json", "__x", "a\nb", "x" * 300])
def test_ids_that_are_not_one_node_are_refused(features, slide_id):
    with pytest.raises(SlideError, match="its id must"):
        features.commit(slide_record(slide_id), slide_data())


def test_a_set_keeps_one_recipe(root, features):
    with pytest.raises(DataError, match=r"embedding.mpp: 1.0 against 0.5.*`name`"):
        Cache(root).create_set("set", Recipe({**RECIPE.embedding, "mpp": 0.5}, RECIPE.sampling))


def test_a_folder_of_other_files_is_not_made_a_cache(tmp_path):
    (tmp_path / "slide.svs").touch()
    with pytest.raises(DataError, match="holds other files"):
        Cache(tmp_path).create_set("set", RECIPE)


def test_choosing_among_sets(root, features):
    Cache(root).create_set("resnet18", RECIPE)
    with pytest.raises(UsageError, match=r"resnet18, set.*`features`"):
        Cache(root).open_set()
    with pytest.raises(DataError, match='did you mean "resnet18"'):
        Cache(root).open_set("resnet")
    with pytest.raises(DataError, match="is not a cache"):
        Cache(root / "nowhere").open_set()


def test_a_later_format_is_refused(root, features):
    marker = json.loads((root / "set/zarr.json").read_text())
    marker["attributes"]["format_version"] = 99
    (root / "set/zarr.json").write_text(json.dumps(marker))
    with pytest.raises(DataError, match="upgrade featcache"):
        Cache(root).open_set()


def test_credentials_in_a_url_are_refused_and_not_repeated():
    with pytest.raises(UsageError) as raised:
        Cache("s3://key:hunter2@bucket/cache")
    assert "hunter2" not in str(raised.value)
