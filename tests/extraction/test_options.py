"""Several encoders, kept pixels, the selector, --like and the dry run."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.extraction.workers.decoders import Decoders
from featcache.selector.model import Selector
from featcache_stats.common.errors import DataError, UsageError
from tests.extraction.helpers import cell_means, colors, expected_colors, slide, stored
from tests.slides.helpers import difference


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return slide(tmp_path / "a.svs")


def mean_colour():
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


def test_encoders_at_one_scale_share_one_read(path, cache, monkeypatch):
    tasks, submit = [], Decoders.submit
    monkeypatch.setattr(Decoders, "submit", lambda *call, **rest: tasks.append(call[1]) or submit(*call, **rest))
    result = colors(path, cache, encoder=["colors", mean_colour()], name=["grid", "mean"])
    assert (result.sets, tasks) == (("grid", "mean"), ["survey", "cut"])
    grid = stored(cache, "a", "grid")["features"][:].reshape(20, 16, 3).mean(axis=1, dtype=float) / 255
    expected = (grid - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert difference(stored(cache, "a", "mean")["features"][:], expected).max() < 0.01


def test_encoders_keep_their_own_scales(path, cache):
    result = extract(path, cache=cache, encoder=["resnet18", mean_colour()], device="cpu", workers=1)
    assert [stored(cache, "a", name).attrs["footprint"] for name in result.sets] == [448, 224]


def test_views_and_kept_pixels_do_not_depend_on_batching(path, cache):
    for name, batch_size in (("one", 1), ("seven", 7)):
        colors(path, cache, name=name, views=2, keep_pixels=6, batch_size=batch_size, workers=2)
    one, seven = Cache(cache).sets()
    assert one.views("a").shape == (20, 2, 48)
    assert np.array_equal(one.views("a"), seven.views("a"))
    assert difference(one.views("a")[:, 0], one.features("a")).mean() > 1
    pixels = one.pixels("a")
    assert len(pixels) == 6
    assert np.array_equal(pixels.rows, seven.pixels("a").rows)
    assert difference([cell_means(patch) for patch in pixels.read()], one.features("a")[pixels.rows]).max() < 0.5


def test_a_new_encoder_runs_over_kept_pixels_without_the_slide(path, cache):
    colors(path, cache, keep_pixels=6)
    colors(path, cache, encoder=mean_colour(), name="direct")
    path.unlink()
    assert extract(cache=cache, from_pixels="colors", encoder=mean_colour(), name="new").patches == 6
    source, direct, new = (Cache(cache).open_set(name) for name in ("colors", "direct", "new"))
    rows = source.pixels("a").rows
    assert np.array_equal(new.coords("a"), source.coords("a")[rows])
    assert np.array_equal(new.quality("a")["focus"], source.quality("a")["focus"][rows])
    assert difference(new.features("a"), direct.features("a")[rows]).max() < 0.01
    assert new.record("a").fingerprint == source.record("a").fingerprint
    assert new.recipe.embedding != direct.recipe.embedding
    assert extract(cache=cache, from_pixels="colors", encoder=mean_colour(), name="new").cached == 1
    with pytest.raises(DataError, match="keeps no pixels"):
        extract(cache=cache, from_pixels="direct", encoder="colors")


@pytest.mark.parametrize("encoder", ["colors", mean_colour()])
def test_a_selector_scores_every_patch_and_its_best_are_kept(tmp_path, path, cache, encoder):
    colors(path, cache, patch_size=112)
    plain = Cache(cache).open_set()
    selector = Selector(dict(plain.recipe.embedding), weights=(0.001,) * 48, bias=-9.0)
    selector.save(tmp_path / "selector")
    extract(
        path, cache=cache, encoder=encoder, selector=tmp_path / "selector", keep_pixels=9, name="best", batch_size=7
    )
    best = Cache(cache).open_set("best")
    scores = best.quality("a")["selector"]
    assert scores == pytest.approx(selector.score(plain.features("a")), abs=1e-3)
    assert best.pixels("a").rows.tolist() == sorted(np.argsort(scores)[-9:])
    assert best.recipe.sampling["selector"] == selector.digest
    with pytest.raises(UsageError, match="selector was trained on other patches"):
        colors(path, cache, selector=tmp_path / "selector", patch_size=224)


def test_like_copies_a_runs_recipe(tmp_path, path, cache):
    colors(path, cache, mpp=0.7, patch_size=96, icc=True, min_tissue=0.6)
    recipe = Cache(cache).open_set().recipe
    settings = json.loads((Path(__file__).parents[1] / "formats/v1/run/settings.json").read_text())
    settings |= {"recipe": recipe.to_json(), "max_patches": 7}
    (tmp_path / "run" / "label").mkdir(parents=True)
    (tmp_path / "run" / "label" / "settings.json").write_text(json.dumps(settings))
    assert extract(path, cache=tmp_path / "external", like=tmp_path / "run").patches == 7
    assert Cache(tmp_path / "external").open_set().recipe == recipe
    with pytest.raises(UsageError, match=r"mpp: 1\.0 against 0\.7"):
        extract(path, cache=cache, like=tmp_path / "run", mpp=1)
    with pytest.raises(DataError, match="is not a run"):
        extract(path, cache=cache, like=tmp_path / "nowhere")


def test_a_dry_run_foretells_the_run_and_leaves_the_cache_alone(tmp_path, path, cache):
    paths = [path, slide(tmp_path / "<b>.svs", mpp=None)]
    rehearsal = colors(paths, cache, dry_run=True, page=tmp_path / "page.html", keep_pixels=10)
    assert not cache.exists()
    real = colors(paths, cache, keep_pixels=10)
    assert (rehearsal.extracted, rehearsal.patches, rehearsal.failures) == (real.extracted, 20, real.failures)
    assert rehearsal.estimate.size == pytest.approx(Cache(cache).open_set().record("a").size, rel=0.15)
    assert rehearsal.estimate.seconds > 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/jpeg") == 1
    assert "&lt;b&gt;" in page


def test_the_summary_says_what_the_run_waited_on(path, cache, cli):
    result = cli("extract", path, "--cache", cache, "--mpp", 0.5, "--device", "cpu", "--workers", 1)
    assert re.search(
        r'1 slide \(20 patches\) into "resnet18".*\n.*waited mostly on (storage|decoding|the model)', result.stdout
    )


def test_two_threads_may_extract_one_slide_at_once(path, cache):
    with ThreadPoolExecutor(2) as pool:
        assert not any(result.failures for result in pool.map(lambda _: colors(path, cache), range(2)))
    assert difference(stored(cache, "a")["features"][:], expected_colors(path, stored(cache, "a"))).max() < 0.1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--shard", "4/3"], "--shard"),
        (["--shard", "1/0"], "--shard"),
        (["--keep-pixels", "-1"], "whole number or all"),
        (["--mpp", "0"], "--mpp"),
        (["--slide-mpp", "250"], "--slide-mpp"),
        (["--device", "gpu"], "--device"),
        (["--device", "cuda:99"], "cuda"),
        (["--name", "../up"], "name"),
        (["--name", "a", "--name", "b"], "--name once"),
        (["--from-pixels", "colors"], "either SLIDES"),
    ],
)
def test_a_wrong_call_writes_nothing(path, cache, cli, words, message):
    assert message in cli("extract", path, "--cache", cache, "--encoder", "colors", *words, status=2).stderr
    assert not cache.exists()
