from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch

from featcache.patches.cutting import Cut, Cutter
from featcache.patches.mosaic import Zoom, choose_zoom
from featcache.patches.sampling import Sampling
from featcache.slides.reader import Level
from featcache.slides.readers import open_slide
from featcache.synthetic.slides import write_slide
from tests.slides.helpers import corrupt_tile, difference, drop_tiles, needs_cucim, tissue

DEVICES = [
    "cpu",
    pytest.param(
        "cuda:0", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
    ),
]


def grid(footprint, width=1120, height=896):
    return np.array([(x, y) for y in range(0, height, footprint) for x in range(0, width, footprint)], np.int32)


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
        cutter = Cutter(slide, Cut(224, Sampling(mpp=0.5, patch_size=224), False, batch_size))
        assert sum(len(batch.rows) for batch in cutter.batches(np.arange(len(coords)), coords)) == len(coords)
    assert decoded == {(row, column): 1 for row in range(4) for column in range(5)}


@needs_cucim
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("footprint", "method"), [(112, "stain"), (222, "stain"), (160, "smear"), (448, "smear")])
def test_a_device_cuts_and_measures_as_the_cpu_does(tmp_path, device, footprint, method):
    from featcache.patches.on_device import DeviceCutter

    path = write_slide(tmp_path / "a.svs", tissue(nuclei=5000), codec="jpeg-ycbcr")
    corrupt_tile(path, 7)
    drop_tiles(path, {3})
    coords, sampling = grid(footprint), Sampling(mpp=1, patch_size=112, tissue=method)
    with closing(open_slide(path, "cucim")) as slide:
        (ours,) = DeviceCutter(slide, Cut(footprint, sampling, False, 99, device)).batches(
            np.arange(len(coords)), coords
        )
        (plain,) = Cutter(slide, Cut(footprint, sampling, False, 99)).batches(np.arange(len(coords)), coords)
    assert np.array_equal(ours.rows, plain.rows)
    assert difference(ours.pixels, plain.pixels).mean() < (0.3 if device == "cpu" else 2)
    assert ours.quality["focus"] == pytest.approx(plain.quality["focus"], rel=0.05, abs=1)
    assert ours.quality["coverage"] == pytest.approx(plain.quality["coverage"], abs=0.02)


@needs_cucim
def test_a_device_that_gives_other_colours_is_not_trusted(tmp_path, monkeypatch):
    from featcache.patches.on_device import decodes_alike

    cut = Cut(224, Sampling(mpp=0.5, patch_size=224), False, 8, "cpu")
    with closing(open_slide(write_slide(tmp_path / "a.svs", tissue()), "cucim")) as slide:
        assert decodes_alike(slide, cut, grid(224))
        read = slide.read_tensors
        monkeypatch.setattr(slide, "read_tensors", lambda *call: [tile.flip(-1) for tile in read(*call)])
        assert not decodes_alike(slide, cut, grid(224))
