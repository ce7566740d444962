"""Slides that an older version of the cutting code left in a cache."""

import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from featcache import Cache, extract, verify
from featcache.cache.marker import from_marker, to_marker
from featcache.cache.slide import CUTTING_VERSION, SlideData, SlideRecord
from featcache.cache.wrong_colours import with_wrong_colours_marked, wrong_colours
from featcache.patches.glass import impossible_glass
from tests.cache.helpers import RECIPE, slide_record
from tests.extraction.helpers import colors, slide
from tests.slides.helpers import tissue

OLDER = {"cutting_version": 1, "pen_share": None, "grid_patches": None, "origin": None}


@pytest.fixture(autouse=True)
def no_earlier_verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr("featcache.cache.wrong_colours.private_temporary_folder", lambda: tmp_path)


def converted_twice(pixels):
    return np.asarray(Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))


def not_converted(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def age(cache, slide_id, *, rows=slice(None), thumbnail=None):
    """Write a slide again as the first version would have, with some of its patches or another thumbnail."""
    features = Cache(cache).open_set()
    record = features.record(slide_id)
    inputs = {name: value for name, value in record.inputs.items() if name != "cutting_version"}
    data = SlideData(
        features=features.features(slide_id)[rows],
        coords=features.coords(slide_id)[rows],
        quality={name: values[rows] for name, values in features.quality(slide_id).items()},
        thumbnail=features.thumbnail(slide_id) if thumbnail is None else thumbnail,
    )
    return features.commit(replace(record, inputs=inputs, **OLDER), data)


def test_older_slides_are_redone_once_and_only_changed_ones_count_as_new_data(tmp_path, caplog):
    cache = tmp_path / "cache"
    paths = [slide(tmp_path / f"{name}.svs", seed) for seed, name in enumerate(("same", "short", "gone"))]
    (tmp_path / "m.csv").write_text("path,patient_id\nsame.svs,1\nshort.svs,2\ngone.svs,3\n")
    colors(tmp_path / "m.csv", cache)
    before = {"same": age(cache, "same"), "short": age(cache, "short", rows=slice(12)), "gone": age(cache, "gone")}
    paths[2].unlink()

    result = colors(tmp_path / "m.csv", cache)
    assert (result.sets, result.extracted, result.cached, result.ok) == (("colors",), ("same", "short"), 1, True)
    after = Cache(cache).open_set().records()
    assert after["gone"] == before["gone"]
    assert (after["same"].cutting_version, after["same"].source) == (CUTTING_VERSION, before["same"].source)
    assert (after["short"].cutting_version, after["short"].patches) == (CUTTING_VERSION, 20)
    assert colors(tmp_path / "m.csv", cache).cached == 3
    assert caplog.text.count("older version of featcache") == 1


@pytest.mark.parametrize("fill", [0.4, 1])
@pytest.mark.parametrize("misread", [converted_twice, not_converted])
def test_wrong_colours_are_found_without_the_slide_and_redone_with_it(tmp_path, misread, fill):
    cache = tmp_path / "cache"
    paths = [slide(tmp_path / "right.svs"), slide(tmp_path / "wrong.svs", 1)]
    colors(paths, cache, keep_pixels=2)
    picture = tissue(512, 512, fill=fill)
    age(cache, "right", thumbnail=picture)
    age(cache, "wrong", thumbnail=misread(picture))
    features = Cache(cache).open_set()
    marked = with_wrong_colours_marked(features, features.records())
    assert [slide_id for slide_id, record in marked.items() if record.damage] == ["wrong"]
    assert [damage.slide_id for damage in verify(cache).damaged] == ["wrong"]
    colors(paths, cache)
    assert not verify(cache).damaged


def test_a_right_thumbnail_is_looked_at_once_and_a_wrong_one_never_passes(tmp_path, monkeypatch):
    features = Cache(tmp_path / "cache").create_set("set", RECIPE)
    picture = tissue(512, 512, fill=0.4)
    for slide_id, thumbnail in (("right", picture), ("wrong", converted_twice(picture))):
        features.commit(slide_record(slide_id), SlideData(features=np.ones((1, 2)), thumbnail=thumbnail))
    look = Mock(wraps=impossible_glass)
    monkeypatch.setattr("featcache.cache.wrong_colours.impossible_glass", look)
    for looks in (2, 3):
        marked = with_wrong_colours_marked(features, features.records())
        assert [bool(record.damage) for record in marked.values()] == [False, True]
        assert look.call_count == looks


def test_wrong_pixels_are_not_embedded_again(tmp_path):
    colors(slide(tmp_path / "a.svs"), tmp_path / "cache", keep_pixels=2)
    features = Cache(tmp_path / "cache").open_set()
    features.amend(features.record("a"), **OLDER)
    assert extract(from_pixels="colors", cache=tmp_path / "cache", encoder="colors", name="again").ok
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("featcache.cache.wrong_colours.impossible_glass", lambda _: "its glass is magenta")
        result = extract(from_pixels="colors", cache=tmp_path / "cache", encoder="colors", name="third")
    assert "magenta" in result.failures["a"]


def test_no_real_picture_is_taken_for_misread_and_most_without_glass_are_found(tmp_path, shared_data):
    cache = tmp_path / "cache"
    colors(slide(tmp_path / "a.svs"), cache)
    features = Cache(cache).open_set()
    found = {np.asarray: 0, converted_twice: 0, not_converted: 0}
    files = sorted((shared_data / "patches/crc_val_he").iterdir())[::3]
    for number, file in enumerate(files):
        with Image.open(file) as image:
            picture = np.asarray(image.convert("RGB"))
        for read in found:
            record = SlideRecord(slide_id=f"{number}-{read.__name__}", fingerprint="1", reader="tiff")
            record = features.commit(record, SlideData(features=np.ones((1, 48)), thumbnail=read(picture)))
            found[read] += bool(wrong_colours(features, record))
    assert found[np.asarray] == 0
    assert min(found[converted_twice], found[not_converted]) >= 0.8 * len(files)


def test_an_attribute_of_a_later_version_is_no_damage_and_is_kept():
    later = SlideRecord(slide_id="a", fingerprint="1", unknown={"scanner": "X"})
    marker = to_marker(later, "recipe")
    assert marker["attributes"]["scanner"] == "X"
    assert from_marker("a", json.dumps(marker).encode(), "recipe") == later
