from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch

from featcache.patches.cutting import Cut, Cutter
from featcache.patches.mosaic import Zoom, choose_zoom
from featcache.patches.on_device import Finisher
from featcache.patches.sampling import Sampling
from featcache.slides.reader import Level
from featcache.slides.readers import open_slide
from featcache.synthetic.slides import write_slide
from tests.slides.helpers import corrupt_tile, difference, drop_tiles, tissue

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def grid(footprint, width=1120, height=896):
    return np.array([(x, y) for y in range(0, height, footprint) for x in range(0, width, footprint)], np.int32)


def batches(slide, cut, coords):
    return Cutter(slide, cut).batches(np.arange(len(coords)), coords, lambda shape: np.empty(shape, np.uint8))


@pytest.mark.parametrize(
    ("wanted", "zoom"),
    [(0.96, (0, 1)), (1.89, (0, 1)), (1.98, (0, 2)), (3.7, (0, 2)), (3.96, (1, 1)), (8, (1, 2)), (16, (2, 1))],
)
def test_the_coarsest_decode_that_is_fine_enough_is_chosen(wanted, zoom):
    levels = [Level(1000, 1000, downsample, 240, 240) for downsample in (1, 4.0003, 16.001)]
    assert choose_zoom(levels, wanted) == Zoom(*zoom)


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_each_tile_is_decoded_once(tmp_path, monkeypatch, batch_size):
    coords, decoded = grid(224), Counter()
    with closing(open_slide(write_slide(tmp_path / "a.svs", tissue()), "tiff")) as slide:
        read = slide.read_tiles
        monkeypatch.setattr(slide, "read_tiles", lambda *call: decoded.update(call[1]) or read(*call))
        cut = Cut(224, Sampling(mpp=0.5, patch_size=224), False, batch_size)
        assert sum(len(batch.rows) for batch in batches(slide, cut, coords)) == len(coords)
    assert decoded == {(row, column): 1 for row in range(4) for column in range(5)}


@pytest.fixture
def flawed(tmp_path):
    path = write_slide(tmp_path / "a.svs", tissue(nuclei=5000), codec="jpeg-ycbcr")
    corrupt_tile(path, 7)
    drop_tiles(path, {4})
    with closing(open_slide(path, "tiff")) as slide:
        yield slide


def finished_both_ways(slide, footprint, method, device):
    coords, sampling = grid(footprint), Sampling(mpp=1, patch_size=112, tissue=method)
    (plain,), (crops,) = (
        batches(slide, Cut(footprint, sampling, False, 999, finished), coords) for finished in (True, False)
    )
    assert np.array_equal(crops.rows, plain.rows)
    finisher = Finisher(sampling, torch.device(device))
    uploaded = finisher.upload(crops.pixels)
    crops.pixels[:] = 0  # as the decoder's next batch would overwrite them
    pixels, quality = finisher.finish(uploaded)
    return pixels.cpu().numpy(), quality, plain


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("footprint", "method"), [(112, "stain"), (222, "stain"), (119, "stain"), (160, "smear"), (448, "smear")]
)
def test_a_device_resizes_and_measures_as_the_cpu_does(flawed, device, footprint, method):
    pixels, quality, plain = finished_both_ways(flawed, footprint, method, device)
    assert difference(pixels, plain.pixels).max() <= 1
    assert difference(pixels, plain.pixels).mean() < 0.01
    assert quality["focus"] == pytest.approx(plain.quality["focus"], rel=0.002)
    assert quality["coverage"] == pytest.approx(plain.quality["coverage"], abs=0.005)


def test_a_device_without_free_memory_leaves_the_batch_to_the_cpu(flawed, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("featcache.patches.on_device.interpolate", full)
    pixels, quality, plain = finished_both_ways(flawed, 160, "stain", "cpu")
    assert np.array_equal(pixels, plain.pixels)
    assert np.array_equal(quality["focus"], plain.quality["focus"])
