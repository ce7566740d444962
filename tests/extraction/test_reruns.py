"""What is a cache hit, and what is not."""

import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from featcache import verify
from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.extraction import planning
from featcache_stats.common.errors import DataError
from tests.extraction.helpers import colors, slide, stored
from tests.patches.test_regions import feature, square

RERUN = """
import sys
from featcache_cli.main import main
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("a decoder was started"))
main(sys.argv[1:], standalone_mode=False)
assert not {"torch", "zarr", "cv2", "tifffile", "openslide", "pandas"} & sys.modules.keys()
"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize("encoder", ["colors", "resnet18"])
def test_moved_slides_are_a_hit_that_loads_nothing_heavy(tmp_path, cache, encoder):
    extract(slide(tmp_path / "here" / "a.svs"), cache=cache, encoder=encoder, mpp=1, workers=1)
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    words = ["extract", tmp_path / "there", "--cache", cache, "--encoder", encoder, "--mpp", "1"]
    result = subprocess.run([sys.executable, "-c", RERUN, *words], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "1 already cached" in result.stdout


def test_a_changed_slide_is_done_again(tmp_path, cache):
    paths = [slide(tmp_path / f"{seed}.svs", seed) for seed in range(2)]
    colors(paths, cache)
    before = stored(cache, "1")["features"][:]
    slide(paths[1], 2)
    result = colors(paths, cache)
    assert (result.cached, result.extracted) == (1, ("1",))
    assert (stored(cache, "1")["features"][:] != before).any()


def test_a_damaged_slide_is_done_again_after_verify(tmp_path, cache):
    path = slide(tmp_path / "a.svs")
    colors(path, cache)
    next(each for each in (cache / "colors/a/features").iterdir() if each.name != "zarr.json").unlink()
    assert verify(cache).damaged
    assert colors(path, cache).extracted == ("a",)
    assert not verify(cache).damaged


def test_a_changed_slide_mpp_redoes_only_the_slides_that_took_it(tmp_path, cache):
    paths = slide(tmp_path / "own.svs"), slide(tmp_path / "none.svs", mpp=None)
    colors(paths, cache, slide_mpp=0.5)
    assert colors(paths, cache, slide_mpp=0.25).extracted == ("none",)
    assert [stored(cache, each).attrs["footprint"] for each in ("own", "none")] == [224, 448]
    assert colors(paths, cache).cached == 2


def test_a_manifests_scale_redoes_a_slide_and_its_patient_does_not(tmp_path, cache):
    def run(row):
        (tmp_path / "m.csv").write_text(f"path,patient_id,mpp\na.svs,{row}\n")
        extracted = colors(tmp_path / "m.csv", cache).extracted
        return extracted, stored(cache, "a").attrs["patient_id"], stored(cache, "a").attrs["mpp"]

    path = slide(tmp_path / "a.svs")
    assert run("007,") == (("a",), "007", 0.5)
    assert run("008,") == ((), "008", 0.5)
    assert run("008,0.25") == (("a",), "008", 0.25)
    assert run("008,") == (("a",), "008", 0.5)
    colors(slide(path, 1), cache)
    assert stored(cache, "a").attrs["patient_id"] == "008"
    path.unlink()
    assert run("009,") == ((), "009", 0.5)
    assert "there is no file a.svs" in colors(tmp_path / "m.csv", tmp_path / "other").failures["a"]


def test_a_changed_region_file_is_not_a_hit(tmp_path, cache):
    paths, regions = [slide(tmp_path / f"{name}.svs", seed) for seed, name in enumerate("abc")], tmp_path / "regions"
    regions.mkdir()
    Image.new("L", (50, 40), 255).save(regions / "b.png")
    for side, patches in ((448, 4), (672, 9)):
        (regions / "a.svs.geojson").write_text(json.dumps(feature(square(0, 0, side))))
        result = colors(paths, cache, regions=regions)
        assert len(stored(cache, "a")["coords"][:]) == patches
    assert (result.extracted, result.cached) == (("a",), 1)
    assert "c.geojson" in result.failures["c"]


@pytest.mark.parametrize(
    "change", [{"mpp": 1}, {"patch_size": 112}, {"icc": True}, {"min_tissue": 0.5}, {"tissue": "all"}]
)
def test_another_recipe_never_enters_a_set(tmp_path, cache, change):
    path = slide(tmp_path / "a.svs")
    colors(path, cache)
    with pytest.raises(DataError, match="another recipe"):
        colors(path, cache, name="colors", **change)
    second = colors(path, cache, **change)
    assert second.extracted == ("a",)
    assert second.sets[0].startswith("colors-")
    assert colors(path, cache, **change).cached == colors(path, cache).cached == 1
    assert len(Cache(cache).sets()) == 2


def test_other_weights_or_resampling_are_not_a_hit(tmp_path, cache, monkeypatch):
    import torch

    path = slide(tmp_path / "a.svs")
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
    cached = [colors(path, cache, encoder=model).cached for _ in range(2)]
    torch.nn.init.ones_(model[2].bias)
    cached.append(colors(path, cache, encoder=model).cached)
    monkeypatch.setattr(planning, "RESAMPLING", "another")
    cached.append(colors(path, cache, encoder=model).cached)
    assert cached == [0, 1, 0, 0]


def test_asking_for_more_redoes_a_slide_and_loses_nothing(tmp_path, cache):
    path = slide(tmp_path / "a.svs")
    asked = [{}, {"keep_pixels": 5}, {"keep_pixels": 3}, {"views": 1}, {"keep_pixels": 99}, {"keep_pixels": "all"}, {}]
    assert [colors(path, cache, **each).cached for each in asked] == [0, 0, 1, 0, 0, 1, 1]
    record = Cache(cache).open_set().record("a")
    assert (record.views, record.kept_pixels) == (1, 20)


def test_one_file_under_two_names_is_reported(tmp_path, cache, caplog):
    colors(slide(tmp_path / "a.svs"), cache)
    assert colors([slide(tmp_path / "b.svs"), slide(tmp_path / "c.svs", 1)], cache).duplicates == (("a", "b"),)
    assert "a, b are the same file" in caplog.text


@pytest.mark.parametrize("first", [0, 1])
def test_shards_share_out_the_slides(tmp_path, cache, first):
    paths = [slide(tmp_path / f"{seed}.svs", seed) for seed in range(4)]
    results = [colors(paths, cache, shard=f"{first + index}/3") for index in range(3)]
    assert sorted(each for result in results for each in result.extracted) == list("0123")
    assert not any(result.cached for result in results)


def test_float32_redoes_a_slide_of_lower_precision_and_nothing_undoes_that(tmp_path, cache):
    path = slide(tmp_path / "a.svs")
    colors(path, cache)
    assert colors(path, cache, precision="float32").cached == 1
    features = Cache(cache).open_set()
    features.amend(features.record("a"), precision="float16")
    asked = ("auto", "float32", "float32", "auto", "bfloat16")
    assert [colors(path, cache, precision=precision).cached for precision in asked] == [1, 0, 1, 1, 1]
    assert features.record("a").precision == "float32"
