"""Extraction with a GPU, and the same routes with a CPU in its place."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.extraction import encoder_pool, gpu_decoding
from featcache.patches.device_cutting import DeviceCutter
from featcache.patches.on_device import Finisher
from tests.encoders.helpers import save_timm
from tests.extraction.helpers import colors, cosines, expected_colors, slide, stored
from tests.slides.helpers import LibJpeg, corrupt_tile, difference


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(gpu_decoding, "_cutter", lambda device: DeviceCutter(device, LibJpeg))
    monkeypatch.setattr(encoder_pool, "_finisher", lambda plan, _: Finisher(plan.sampling, torch.device("cpu")))


def assert_alike(cache, slide_id="a", levels=0.5):
    """Two sets hold the same patches, with the same features, views, measures and pixels."""
    one, other = Cache(cache).sets()
    assert np.array_equal(one.coords(slide_id), other.coords(slide_id))
    assert cosines(one.features(slide_id), other.features(slide_id)).min() > 0.9999
    assert cosines(one.views(slide_id)[:, 0], other.views(slide_id)[:, 0]).min() > 0.9999
    assert difference(one.pixels(slide_id).read(), other.pixels(slide_id).read()).mean() < levels
    for name, values in one.quality(slide_id).items():
        assert other.quality(slide_id)[name] == pytest.approx(values, rel=0.01, abs=0.01)


@pytest.mark.parametrize(("mpp", "reader"), [(0.5, "tiff"), (0.2525, "tiff"), (0.35, "tiff"), (0.5, "auto")])
def test_patches_that_a_device_finishes_are_cached_as_the_cpus_are(tmp_path, request, mpp, reader):
    path, options = slide(tmp_path / "a.svs", mpp=mpp), {"patch_size": 64, "views": 1, "keep_pixels": 3}
    corrupt_tile(path, 6)
    colors(path, tmp_path / "cache", name="cpu", **options)
    request.getfixturevalue("cpu_as_gpu")
    colors(path, tmp_path / "cache", name="device", batch_size=7, reader=reader, **options)
    assert_alike(tmp_path / "cache")


@pytest.mark.parametrize(
    ("codec", "options", "used"),
    [
        ("jpeg-rgb", {}, "nvjpeg"),
        ("jpeg-ycbcr", {"workers": 2}, "nvjpeg"),
        ("jpeg2000-rgb", {}, "tiff"),
        ("jpeg-rgb", {"reader": "tiff"}, "tiff"),
    ],
)
def test_a_device_decodes_jpeg(tmp_path, cpu_as_gpu, codec, options, used):
    path = slide(tmp_path / "a.svs", codec=codec)
    colors(path, tmp_path / "cache", **options)
    group = stored(tmp_path / "cache", "a")
    assert group.attrs["reader"] == used
    assert difference(group["features"][:], expected_colors(path, group)).max() < 0.1


@pytest.mark.parametrize(
    ("parameters", "cores", "gpus", "on_gpu"),
    [(11e6, 16, 1, True), (304e6, 4, 1, True), (304e6, 16, 1, False), (304e6, 16, 4, True), (1.1e9, 4, 1, False)],
)
def test_cpus_decode_where_they_can_keep_up_with_the_model(cpu_as_gpu, parameters, cores, gpus, on_gpu):
    model = SimpleNamespace(
        finisher=SimpleNamespace(device=torch.device("cpu")),
        plan=SimpleNamespace(reader="auto"),
        encoders={"a": SimpleNamespace(parameters=parameters, gpus=gpus)},
    )
    assert (gpu_decoding.gpu_cutter(model, cores) is not None) == on_gpu


def test_a_slide_that_a_device_gives_other_colours_is_decoded_on_the_cpu(tmp_path, cpu_as_gpu, monkeypatch, caplog):
    decode = LibJpeg.decode
    monkeypatch.setattr(LibJpeg, "decode", lambda *call: decode(*call).flip(-1))
    path = slide(tmp_path / "a.svs")
    with caplog.at_level(logging.INFO, "featcache"):
        colors(path, tmp_path / "cache")
    group = stored(tmp_path / "cache", "a")
    assert group.attrs["reader"] == "tiff"
    assert difference(group["features"][:], expected_colors(path, group)).max() < 0.1
    assert "other colours" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("architecture", "codec", "options", "reader"),
    [
        ("resnet18", "jpeg-rgb", {"reader": "tiff"}, "tiff"),
        ("resnet18", "jpeg-rgb", {}, "nvjpeg"),
        ("vit_small_patch16_224", "jpeg-ycbcr", {}, "nvjpeg"),
        ("resnet18", "jpeg-rgb", {"stain": "reinhard"}, "tiff"),
    ],
)
def test_a_gpu_caches_what_the_cpu_does(tmp_path, architecture, codec, options, reader):
    path, cache = slide(tmp_path / "a.svs", codec=codec, mpp=0.2525), tmp_path / "cache"
    save_timm(tmp_path / "model", architecture)
    for name, device in (("cpu", "cpu"), ("gpu", "cuda:0")):
        extract(
            path, cache=cache, encoder=tmp_path / "model", name=name, device=device, views=1, keep_pixels=3, **options
        )
    record = Cache(cache).open_set("gpu").record("a")
    assert (record.device, record.precision, record.reader) == ("cuda", "float16", reader)
    assert_alike(cache, levels=1.5 if reader == "nvjpeg" else 0.5)  # libjpeg shrinks a tile before it rounds
