"""cuCIM's batches, which go through nvJPEG on a GPU and take the same route on a CPU."""

from contextlib import closing

import pytest

from featcache.slides.errors import UnsupportedError
from featcache.slides.readers import open_slide
from featcache.synthetic.slides import write_slide
from tests.slides.helpers import corrupt_tile, difference, drop_tiles, needs_cucim, openslide_pixels, read_level, tissue

pytestmark = needs_cucim
READERS = ["cucim on cpu", pytest.param("cucim on cuda:0", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("reader", READERS)
def test_every_level_has_the_cpus_pixels(tmp_path, reader):
    path = write_slide(tmp_path / "a.svs", tissue(2243, 1795), codec="jpeg-ycbcr")
    drop_tiles(path, {3})
    assert difference(read_level(path, reader), openslide_pixels(path)).mean() < 1
    for level, shrink in ((0, 2), (1, 1), (2, 1)):
        assert difference(*(read_level(path, each, level, shrink) for each in (reader, "cucim"))).mean() < 1


@pytest.mark.parametrize("reader", READERS)
def test_a_corrupt_tile_is_not_decoded(tmp_path, reader):
    path = write_slide(tmp_path / "a.svs", tissue(), codec="jpeg-ycbcr")
    corrupt_tile(path, 1)
    with closing(open_slide(path, reader)) as slide:
        assert [tile is None for tile in slide.read_tiles(0, [(0, 0), (0, 1), (0, 2)], 1)] == [False, True, False]
        assert slide.decodes_alike(0, [(0, 0), (0, 1), (3, 4)])
        assert not slide.decodes_alike(0, [(0, 1)])


@pytest.mark.parametrize("reader", READERS)
def test_a_real_aperio_slide_is_trusted_only_if_its_colours_are_right(shared_data, reader):
    path = shared_data / "slides" / "CMU-1-Small-Region.svs"
    right = difference(read_level(path, reader), openslide_pixels(path)).mean() < 1
    with closing(open_slide(path, reader)) as slide:
        assert slide.decodes_alike(0, [(5, 4), (6, 4)]) == right


def test_other_colours_are_not_trusted(tmp_path, monkeypatch):
    with closing(open_slide(write_slide(tmp_path / "a.svs", tissue()), "cucim on cpu")) as slide:
        read = slide.read_tiles
        monkeypatch.setattr(slide, "read_tiles", lambda *call: [tile[..., ::-1] for tile in read(*call)])
        assert not slide.decodes_alike(0, [(0, 0)])


@pytest.mark.parametrize(("name", "codec"), [("a.svs", "jpeg2000-rgb"), ("a.SVS", "jpeg-ycbcr")])
def test_files_that_a_gpu_cannot_read_are_refused(tmp_path, name, codec):
    with pytest.raises(UnsupportedError):
        open_slide(write_slide(tmp_path / name, tissue(), codec=codec), "cucim on cpu")


def test_a_tile_that_the_scanner_skipped_proves_nothing(tmp_path):
    path = write_slide(tmp_path / "a.svs", tissue())
    drop_tiles(path, {0, 1})
    with closing(open_slide(path, "cucim on cpu")) as slide:
        assert not slide.decodes_alike(0, [(0, 0), (0, 1)])
        assert slide.decodes_alike(0, [(0, 0), (0, 2)])
