"""Patches that a device decodes and cuts, against those of the CPU. Without a GPU, libjpeg stands in."""

from contextlib import closing

import numpy as np
import pytest
import torch

from featcache.patches import tile_batches
from featcache.patches.cutting import Cut, Cutter
from featcache.patches.device_cutting import DeviceCutter
from featcache.patches.hardware_jpeg import HardwareJpeg
from featcache.patches.sampling import Sampling
from featcache.patches.tile_batches import JpegFiles, TileBatcher
from featcache.slides import jpeg_streams
from featcache.slides.errors import UnsupportedError
from featcache.slides.readers import open_slide
from featcache.synthetic.slides import write_slide
from tests.slides.helpers import LibJpeg, corrupt_tile, difference, drop_tiles, openslide_pixels, tissue


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def cutter(request):
    return DeviceCutter(torch.device(request.param), LibJpeg if request.param == "cpu" else HardwareJpeg)


def room(shape):
    return np.empty(shape, np.uint8)


def crops_by_row(path, footprint, cutter=None, batch_size=20):
    """Cut the whole grid, and one row and column beyond it, for patches of 100 px."""
    with closing(open_slide(path, "nvjpeg")) as reader:
        level = reader.levels[0]
        corners = np.mgrid[: level.height + footprint : footprint, : level.width + footprint : footprint]
        coords = corners.reshape(2, -1).T[:, ::-1].astype(np.int32)
        cut = Cut(footprint, Sampling(mpp=1, patch_size=100), False, batch_size, finished=False)
        crops = {}
        for batch in (TileBatcher if cutter else Cutter)(reader, cut).batches(np.arange(len(coords)), coords, room):
            if len(batch.rows):
                pixels = cutter.crops(batch).cpu().numpy() if cutter else batch.pixels
                crops.update(zip(batch.rows.tolist(), pixels, strict=True))
        return coords, crops


def assert_as_the_cpu_cuts(path, footprint, cutter, *, most):
    coords, expected = crops_by_row(path, footprint)
    _, crops = crops_by_row(path, footprint, cutter)
    assert crops.keys() == expected.keys()
    assert max(difference(crops[row], expected[row]).mean() for row in crops) <= most
    return len(coords) - len(crops)


@pytest.mark.parametrize("codec", ["jpeg-rgb", "jpeg-ycbcr"])
@pytest.mark.parametrize(("footprint", "most"), [(100, 0.01), (130, 0.01), (205, 0.8), (400, 0.01), (790, 0.8)])
def test_every_level_and_shrink_is_cut_as_on_the_cpu(tmp_path, cutter, codec, footprint, most):
    path = write_slide(tmp_path / "a.svs", tissue(1243, 995), codec=codec)
    assert assert_as_the_cpu_cuts(path, footprint, cutter, most=most) == 0


def test_a_real_slide_has_openslides_pixels(shared_data, cutter):
    name = "slides/CMU-1-Small-Region.svs"
    coords, crops = crops_by_row(shared_data / name, 100, cutter, batch_size=256)
    expected = openslide_pixels(shared_data / name, size=tuple(coords.max(axis=0) + 100))
    assert len(crops) == len(coords)
    for row, (x, y) in enumerate(coords):
        assert difference(crops[row], expected[y : y + 100, x : x + 100]).max() <= 1


@pytest.mark.parametrize(("footprint", "most"), [(100, 0.01), (200, 0.8)])
def test_bio_formats_ycbcr_tiles_under_an_rgb_tag(shared_data, cutter, footprint, most):
    path = shared_data / "colour" / "bioformats-jpeg-tagged-rgb.ome.tif"
    assert assert_as_the_cpu_cuts(path, footprint, cutter, most=most) == 0


@pytest.mark.parametrize("how", ["noise", "zeros", "tail", "whole"])
def test_patches_on_a_corrupt_tile_are_left_out_and_those_on_a_skipped_one_are_white(tmp_path, cutter, how):
    pixels = tissue() - np.random.default_rng(0).integers(0, 20, (896, 1120, 1), np.uint8)
    path = write_slide(tmp_path / "a.svs", pixels, downsamples=[1])
    corrupt_tile(path, 6, how)
    drop_tiles(path, {3})
    assert assert_as_the_cpu_cuts(path, 100, cutter, most=0.01) == 9


@pytest.mark.gpu
@pytest.mark.parametrize("change", ["shorter", "longer"])
def test_damage_that_passes_the_check_stays_in_its_own_tile(tmp_path, change):
    path = write_slide(tmp_path / "a.svs", tissue(), downsamples=[1])
    with closing(open_slide(path, "nvjpeg")) as reader:
        level = reader.tiff_levels[0]
        tiles = [level.stored((1, column))[0] for column in range(4)]
        expected = np.stack(reader.read_tiles(0, [(1, column) for column in range(4)], 1))
        header = jpeg_streams.Header.of(tiles[0], level.page.jpegtables)
        prefix = jpeg_streams.prefix(level.page.jpegtables, ycbcr=False)
    middle = tiles[1].index(b"\xff\0", 1000) + 2
    later = tiles[1].index(b"\xff\0", middle + 300) + 2
    tiles[1] = tiles[1][:middle] + tiles[1][later:] if change == "shorter" else tiles[1][:later] + tiles[1][middle:]
    content = np.frombuffer(prefix + jpeg_streams.stacked(tiles, header), np.uint8)
    files = JpegFiles(content, [len(content)], [4], (240, 240), ycbcr=False, interpolated=True)
    decoded = HardwareJpeg(torch.device("cuda:0")).decode(files).cpu().numpy()
    assert [np.array_equal(*pair) for pair in zip(decoded, expected, strict=True)] == [True, False, True, True]


def test_batches_shrink_to_bound_the_devices_memory(tmp_path, cutter, monkeypatch):
    monkeypatch.setattr(tile_batches, "_BATCH_PIXELS", 8 * 240**2)
    path = write_slide(tmp_path / "a.svs", tissue())
    sizes = []
    crops = cutter.crops
    monkeypatch.setattr(cutter, "crops", lambda batch: sizes.append(batch.tiles.size) or crops(batch))
    assert_as_the_cpu_cuts(path, 100, cutter, most=0.01)
    assert max(sizes) <= 8


def test_only_jpeg_goes_to_a_device(tmp_path):
    with pytest.raises(UnsupportedError):
        open_slide(write_slide(tmp_path / "a.svs", tissue(300, 300), codec="jpeg2000-rgb"), "nvjpeg")
