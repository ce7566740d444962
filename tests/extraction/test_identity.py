"""Which file a cached slide is: namesakes, replaced files and repaired ones."""

import shutil

import pytest

from featcache import Cache
from featcache.slides import fingerprint
from tests.extraction.helpers import colors, slide
from tests.slides.helpers import corrupt_tile


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def record(cache, slide_id="1"):
    return Cache(cache).open_set().record(slide_id)


@pytest.mark.parametrize("namesake", ["B/1.svs", "Jane Doe/1.tif"])
def test_a_namesake_replaces_nothing_and_inherits_no_patient(tmp_path, cache, namesake):
    slide(tmp_path / "Jane Doe/1.svs")
    (tmp_path / "m.csv").write_text("path,patient_id\nJane Doe/1.svs,p1\n")
    colors(tmp_path / "m.csv", cache)
    before = record(cache)
    result = colors([slide(tmp_path / namesake, 1), slide(tmp_path / "B/2.svs", 2)], cache)
    assert result.extracted == ("2",)
    assert "another file under this id" in result.failures["1"]
    assert record(cache) == before
    assert not Cache(cache).open_set().failures()
    assert not any(b"Jane" in file.read_bytes() for file in cache.rglob("*") if file.is_file())

    assert colors(tmp_path / namesake, cache, replace=True).extracted == ("1",)
    assert record(cache).fingerprint != before.fingerprint


def test_a_file_replaced_in_a_folder_that_was_moved_is_no_namesake(tmp_path, cache):
    for seed in (1, 2):
        slide(tmp_path / f"here/{seed}.svs", seed)
    colors(tmp_path / "here", cache)
    shutil.move(tmp_path / "here", tmp_path / "there")
    slide(tmp_path / "there/1.svs", 3)
    result = colors(tmp_path / "there", cache)
    assert (result.extracted, result.cached) == (("1",), 1)


def test_a_repair_that_the_fingerprint_misses_is_noticed(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(fingerprint, "_blocks", lambda file, size: [file.read(8)])
    path = slide(tmp_path / "1.svs")
    sound = path.read_bytes()
    corrupt_tile(path, 6)
    colors(path, cache)
    damaged = record(cache)
    assert colors(path, cache).cached == 1
    path.write_bytes(sound)
    assert colors(path, cache).extracted == ("1",)
    assert (record(cache).fingerprint, record(cache).patches, record(cache).unreadable) == (damaged.fingerprint, 20, 0)
    assert colors(path, cache).cached == 1


def test_a_sound_copy_from_another_folder_repairs_a_slide(tmp_path, cache):
    corrupt_tile(slide(tmp_path / "first/1.svs"), 6)
    colors(tmp_path / "first", cache)
    assert colors(slide(tmp_path / "second/1.svs"), cache).patches == 20
