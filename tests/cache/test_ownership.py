"""Nothing in a cache is replaced or deleted unless featcache wrote it, and nothing is changed through a link."""

import numpy as np
import pytest
import zarr

import featcache
from featcache.cache.store import Cache
from featcache_stats.common.errors import DataError, SlideError
from tests.cache.helpers import RECIPE, slide_data, slide_record, snapshot

HEX = "0123456789abcdef" * 2


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def other(tmp_path):
    """Another cache, with a slide and with a killed writer's leftovers."""
    Cache(tmp_path / "other").create_set("set", RECIPE).commit(slide_record("a"), slide_data())
    put(tmp_path / "other/set/b/features/c.0.0")
    return tmp_path / "other"


@pytest.mark.parametrize(
    "name",
    ["notes/a.svs", "notes.txt", "b/download.partial", "b/features/c.txt", "b/zarr.json", "a/notes", "a/coords/x.csv"],
)
def test_a_users_file_outlives_every_removal(root, features, name):
    features.commit(slide_record("a"), slide_data())
    path = put(root / "set" / name)
    (root / "set/empty").mkdir()
    assert featcache.remove(root, leftovers=True).leftovers == 0
    features.commit(slide_record("a", fingerprint="two"), slide_data(seed=1))
    assert list(features.records()) == ["a"]
    assert featcache.remove(root, features="set").kept == (f"set/{name}",)
    assert path.read_text() == "mine"
    assert (root / "set/empty").is_dir()


@pytest.mark.parametrize("group", [True, False])
def test_a_users_zarr_data_is_not_a_slide(root, features, group):
    if group:
        zarr.create_group(root / "set/mine")
        zarr.create_group(root / "analysis")
    zarr.create_array(root / "set/mine/features", data=np.ones((2, 2)))
    before = snapshot(root / "set/mine")
    assert (Cache(root).set_names(), featcache.verify(root).checked) == (["set"], 0)
    with pytest.raises(SlideError, match="featcache did not write"):
        features.commit(slide_record("mine"), slide_data())
    featcache.remove(root, leftovers=True)
    featcache.remove(root, features="set")
    assert snapshot(root / "set/mine") == before


def test_every_kind_of_leftover_is_cleared(root, features):
    temporary = [f".writer-{HEX}", f".{HEX}.partial", f"features/c.0.{HEX}.partial", f"pixels/c.{HEX}.partial"]
    features.commit(slide_record("a"), slide_data())
    whole = snapshot(root)
    for name in [*(f"a/{name}" for name in temporary), *(f"b/{name}" for name in temporary), "b/mask/c.0.0"]:
        put(root / "set" / name, "")
    assert featcache.remove(root, leftovers=True).leftovers == 9
    assert snapshot(root) == whole
    assert not (root / "set/b").exists()


@pytest.mark.parametrize("inner", ["a", "b", "a/features", "a/zarr.json", "b/features/c.0.0"])
def test_nothing_is_changed_through_a_link_in_a_set(root, features, other, inner):
    link = root / "set" / inner
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(other / "set" / inner)
    before = snapshot(other)
    featcache.remove(root, leftovers=True)
    featcache.verify(root)
    with pytest.raises(SlideError, match="move that away"):
        features.commit(slide_record(inner[0], fingerprint="two"), slide_data(seed=1))
    with pytest.raises(DataError, match="nothing was removed"):
        featcache.remove(root, slide=inner[0])
    assert featcache.remove(root, features="set").kept == (f"set/{inner}",)
    assert snapshot(other) == before
    assert link.is_symlink()


def test_a_linked_set_is_read_but_never_changed(root, features, other):
    (root / "linked").symlink_to(other / "set")
    (root / ".failures").symlink_to(other)
    before = snapshot(other)
    np.testing.assert_array_equal(Cache(root).open_set("linked").features("a"), slide_data().features)
    features.failure_log.add("a", "blank")
    assert featcache.remove(root, leftovers=True).leftovers == 0
    for what in ({"features": "linked"}, {"slide": "a"}):
        with pytest.raises(DataError, match="linked is a link"):
            featcache.remove(root, **what)
    assert snapshot(other) == before


def test_the_cache_itself_may_be_a_link(tmp_path, other):
    (tmp_path / "link").symlink_to(other)
    assert featcache.remove(tmp_path / "link", features="set").slides == 1
    assert list(snapshot(other)) == ["zarr.json"]


@pytest.mark.parametrize("name", ["mine/notes.txt", "mine/features/c.0.0", "mine"])
def test_a_users_folder_does_not_become_a_set(root, features, name):
    put(root / name)
    before = snapshot(root)
    with pytest.raises(DataError, match="not a feature set"):
        Cache(root).create_set("mine", RECIPE)
    assert snapshot(root) == before


def test_the_page_replaces_only_an_unchanged_page(cli, root, features, tmp_path):
    page = tmp_path / "page.html"
    for _ in range(2):
        cli("info", root, "--page", page)
    page.write_text(page.read_text() + "<p>My remarks</p>")
    assert "has been changed" in cli("info", root, "--page", page, status=1).stderr
    mine = put(tmp_path / "index.html", "<!DOCTYPE html>\n<title>Slides of mine</title>")
    assert "not known to be a page of slides" in cli("info", root, "--page", mine, status=1).stderr


def test_a_page_without_a_receipt_is_recognised(cli, root, features, tmp_path):
    cli("info", root, "--page", tmp_path / "page.html")
    (tmp_path / ".featcache-outputs").unlink()
    features.commit(slide_record("newcomer"), slide_data())
    cli("info", root, "--page", tmp_path / "page.html")
    assert "newcomer" in (tmp_path / "page.html").read_text()
