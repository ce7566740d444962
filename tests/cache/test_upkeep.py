import json
from dataclasses import replace

import numpy as np
import pytest

import featcache
from featcache.cache.store import Cache
from featcache_stats.common.errors import DamagedSlideError
from tests.cache.helpers import RECIPE, slide_data, slide_record
from tests.cache.test_store import flip


@pytest.mark.parametrize("array", ["features", "coords", "quality", "thumbnail", "mask", "pixels", "pixel_index"])
def test_verify_marks_a_damaged_slide_until_it_is_written_again(cli, root, features, array):
    for slide_id in "ab":
        features.commit(slide_record(slide_id), slide_data(kept=range(40)))
    (chunk,) = (root / "set/b" / array).glob("c.*")
    content = bytearray(chunk.read_bytes())
    content[5] ^= 1
    chunk.write_bytes(content)
    report = cli("verify", root, status=1).stdout
    assert f"set/b: {array}" in report
    assert "set/a" not in report
    with pytest.raises(DamagedSlideError):
        features.features("b")
    assert "failed: b: damaged" in cli("info", root).stdout
    features.commit(slide_record("b"), slide_data(kept=range(40)))
    assert "2 slides: all whole" in cli("verify", root).stdout


def test_a_slide_restored_from_a_backup_loses_its_mark(cli, root, features):
    features.commit(slide_record(), slide_data())
    flip(root / "set/a/features/c.0.0")
    cli("verify", root, status=1)
    flip(root / "set/a/features/c.0.0")
    cli("verify", root)
    np.testing.assert_array_equal(features.features("a"), slide_data().features)


def test_remove_takes_names_literally_and_all_or_none(cli, root, features):
    for slide_id in ("a[1]", "a1", "b"):
        features.commit(slide_record(slide_id), slide_data())
    assert "nothing was removed" in cli("remove", root, "--slide", "b", "--slide", "..", status=1).stderr
    cli("remove", root, "--slide", "a[1]")
    assert list(features.records()) == ["a1", "b"]
    cli("remove", root, status=2)


def test_removing_a_set_leaves_the_others(cli, root, features):
    features.commit(slide_record(), slide_data())
    features.failure_log.add("b", "blank")
    Cache(root).create_set("other", RECIPE).commit(slide_record(), slide_data())
    assert "the set set with 1 slide" in cli("remove", root, "--features", "set").stdout
    assert sorted(path.name for path in root.iterdir()) == ["other", "zarr.json"]
    assert list(Cache(root).open_set().records()) == ["a"]


def test_info_counts_and_lists_failures_until_they_are_mended(cli, root, features):
    features.commit(slide_record("a"), slide_data(40))
    features.failure_log.add("b", "it is blank")
    (found,) = json.loads(cli("info", root, "--json").stdout)["sets"]
    assert (found["patches"], found["dimension"], found["failures"]) == (40, 8, {"b": "it is blank"})
    features.commit(slide_record("b"), slide_data(2))
    assert cli("info", root).stdout.startswith("set: 2 slides, 42 patches, 8 features each, 224 px at 1.0 µm/px")
    assert "failed" not in cli("info", root).stdout


def test_info_names_the_missing_slides_of_a_manifest(cli, root, features, tmp_path):
    features.commit(slide_record("a"), slide_data())
    (tmp_path / "slides.csv").write_text("path\ngone/a.svs\ngone/b.svs\n")
    report = cli("info", root, "--manifest", tmp_path / "slides.csv").stdout
    assert "missing: b" in report
    assert "missing: a" not in report


def test_the_page_puts_outliers_first_and_keeps_text_as_text(cli, root, features, tmp_path):
    for index in range(6):
        features.commit(slide_record(f"s{index}"), slide_data(60, seed=index))
    features.commit(slide_record("z<script>"), slide_data(2))
    cli("info", root, "--page", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "z<script>" not in page
    assert page.index("z&lt;script&gt;") < page.index("low patch count") < page.index("<b>s")
    assert page.count("data:image/jpeg") == 7


def test_info_names_partial_slides_and_export_keeps_them_so(cli, root, features, tmp_path):
    features.commit(slide_record("a", max_patches=40, grid_patches=1200), slide_data(40))
    features.commit(slide_record("b", grid_patches=40), slide_data(40, seed=1))
    report = cli("info", root).stdout
    assert "a: 40 of 1,200 patches" in report
    assert "partial: 1 slide;" in report
    assert "b:" not in report
    assert "sample of the patches is cached for 1 slide: a" in cli("export", root, "--out", tmp_path / "h5").stderr
    cli("import", tmp_path / "h5", "--cache", root, "--name", "back")
    assert featcache.info(root).to_frame()["partial"].tolist() == [True, False, True, False]


def test_results_show_as_text_and_tables_in_a_notebook(root, features, tmp_path):
    features.commit(slide_record("<b>"), slide_data())
    results = [featcache.info(root, slides=True), featcache.export(root, out=tmp_path / "h5")]
    flip(root / "set/<b>/features/c.0.0")
    results += [featcache.verify(root), featcache.remove(root, slide="<b>")]
    pages = [result._repr_html_() for result in results]
    assert ["<table" in page for page in pages] == [True, False, True, False]
    assert not any("<b>" in page for page in pages)
    assert "Removed 1 slide" in pages[-1]


def test_a_slide_that_an_older_version_misread_is_named_and_withheld(cli, root, features, tmp_path):
    for slide_id, glass in (("magenta", (255, 121, 255)), ("right", (241, 244, 241))):
        thumbnail = np.full((200, 200, 3), glass, np.uint8)
        thumbnail[70:130, 70:130] = (190, 120, 170)
        features.commit(slide_record(slide_id, reader="tiff"), replace(slide_data(), thumbnail=thumbnail))
    assert list(featcache.info(root).sets[0].failures) == ["magenta"]
    assert "outdated: 1 slide" in cli("info", root).stdout
    assert list(featcache.export(root, out=tmp_path / "h5").failures) == ["magenta"]
    with pytest.raises(DamagedSlideError, match='"magenta"'):
        features.slide_means()
    for _ in range(2):  # the mark outlasts a second check
        assert [damage.slide_id for damage in featcache.verify(root).damaged] == ["magenta"]
        assert "colours are wrong" in features.record("magenta").damage
