from contextlib import closing

import numpy as np
import pytest
import tifffile
from PIL import Image

from featcache.slides.errors import UnsupportedError
from featcache.slides.readers import open_slide
from featcache.synthetic.slides import write_slide
from featcache_stats.common.errors import SlideError
from tests.slides.helpers import (
    READERS,
    corrupt_tile,
    difference,
    drop_tiles,
    needs_cucim,
    openslide_pixels,
    overwrite_tag,
    read_level,
    tissue,
    write_tiff,
)

SMALL = 610, 500


def spacing(path, reader="tiff"):
    with closing(open_slide(path, reader)) as slide:
        return slide.spacing


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("codec", ["jpeg-rgb", "jpeg-ycbcr", "jpeg2000-rgb", "jpeg2000-ycbcr"])
def test_every_codec_gives_openslides_colours(tmp_path, reader, codec):
    path = write_slide(tmp_path / "a.SVS", tissue(*SMALL), codec=codec)
    assert difference(openslide_pixels(path), tissue(*SMALL)).mean() < 7
    assert difference(read_level(path, reader), openslide_pixels(path)).max() <= (2 if codec.endswith("0-ycbcr") else 0)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "name", ["CMU-1-Small-Region.svs", pytest.param("TCGA-CR-7395-01A-01-TS1.svs", marks=pytest.mark.slow)]
)
def test_real_slides_give_openslides_colours(shared_data, reader, name):
    path = shared_data / "slides" / name
    assert difference(read_level(path, reader)[::3, ::3], openslide_pixels(path)[::3, ::3]).max() <= 1


@pytest.mark.parametrize("shrink", [2, 4, 8])
def test_shrinking_while_decoding_averages(tmp_path, shrink):
    path = write_slide(tmp_path / "a.svs", tissue(*SMALL))
    ours = read_level(path, "tiff", shrink=shrink)
    averaged = np.asarray(Image.fromarray(openslide_pixels(path)).reduce(shrink))[: len(ours), : ours.shape[1]]
    assert difference(ours, averaged).mean() < 0.6


@pytest.mark.parametrize("reader", READERS[1:])
def test_a_level_with_a_fractional_downsample_is_neither_shifted_nor_blurred(tmp_path, reader):
    path = write_slide(tmp_path / "a.svs", tissue(3003, 1003, mpp=1), tile=128)
    with closing(open_slide(path, reader)) as slide:
        assert [level.downsample for level in slide.levels] == [1, 4, 16]
    stored = read_level(path, "tiff", level=1)
    assert difference(read_level(path, reader, level=1), stored)[:-1, :-1].mean() < 0.5


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("vendor", ["aperio", "generic"])
def test_missing_tiles_are_white(tmp_path, reader, vendor):
    pixels = tissue(*SMALL)
    if vendor == "aperio":
        path = write_slide(tmp_path / "a.svs", pixels, tile=256)
    else:
        path = write_tiff(tmp_path / "a.tif", pixels, compression="jpeg")
    drop_tiles(path, {1})
    read = read_level(path, reader)
    assert (read[:256, 256:512] == 255).all()
    assert difference(read[256:], pixels[256:]).mean() < 3


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("codec", ["jpeg-rgb", "jpeg-ycbcr", "jpeg2000-rgb"])
@pytest.mark.parametrize("how", ["noise", "zeros", "tail", "whole"])
def test_a_corrupt_tile_gives_no_pixels_and_spares_the_others(tmp_path, reader, codec, how):
    # Grain makes the tiles as large as a scanner's. Formats without checksums can hide a few bytes of damage.
    pixels = tissue(720, 240) - np.random.default_rng(0).integers(0, 20, (240, 720, 1), np.uint8)
    path = write_slide(tmp_path / "a.svs", pixels, codec=codec, downsamples=(1, 4))
    sound = openslide_pixels(path)
    corrupt_tile(path, 1, how)
    with closing(open_slide(path, reader)) as slide:
        left, middle, right = slide.read_tiles(0, [(0, 0), (0, 1), (0, 2)], 1)
    assert middle is None
    assert np.array_equal(left, sound[:, :240])
    assert np.array_equal(right, sound[:, 480:])


@pytest.mark.parametrize("reader", READERS)
def test_a_truncated_file_is_refused(tmp_path, reader):
    path = write_slide(tmp_path / "a.svs", tissue(*SMALL), downsamples=[1])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SlideError, match="cut short"):
        open_slide(path, reader)


@pytest.mark.parametrize(
    ("side", "message"), [(4_000_000_000, "limit is 1,000,000 a side"), (900_000, "tile index is damaged")]
)
def test_a_header_that_claims_an_absurd_size_is_refused(tmp_path, side, message):
    path = write_slide(tmp_path / "a.svs", tissue(*SMALL), downsamples=[1])
    overwrite_tag(path, "ImageWidth", side)
    overwrite_tag(path, "ImageLength", side)
    with pytest.raises(SlideError, match=message):
        open_slide(path, "tiff")


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "zstd"])
def test_lossless_tiff_pyramids(tmp_path, compression):
    pixels = tissue(*SMALL)
    path = write_tiff(tmp_path / "a.tif", pixels, levels=(1, 2), compression=compression, predictor=bool(compression))
    assert np.array_equal(read_level(path, "tiff"), pixels)
    assert np.array_equal(read_level(path, "tiff", level=1), Image.fromarray(pixels).reduce(2))
    assert spacing(path) == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize("layout", ["interleaved", "planar", "channels"])
@pytest.mark.parametrize("tile", [(128, 128), None])
def test_ome_tiff(tmp_path, layout, tile):
    pixels, path = tissue(*SMALL), tmp_path / "a.ome.tif"
    order, axes, settings = {
        "interleaved": ((0, 1, 2), "YXS", {"photometric": "rgb"}),
        "planar": ((2, 0, 1), "SYX", {"photometric": "rgb", "planarconfig": "separate"}),
        "channels": ((2, 0, 1), "CYX", {"photometric": "minisblack"}),
    }[layout]
    scale = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(pixels.transpose(order), subifds=1, tile=tile, metadata={"axes": axes, **scale}, **settings)
        tiff.write(pixels[::2, ::2].transpose(order), subfiletype=1, tile=tile, **settings)
    reader = "tiff" if tile else "image"
    assert np.array_equal(read_level(path, reader), pixels)
    assert spacing(path, reader) == pytest.approx((0.25, 0.25))
    if tile:
        assert np.array_equal(read_level(path, reader, level=1), pixels[::2, ::2])


def test_a_tiled_label_is_not_taken_for_a_level(tmp_path):
    path = write_slide(tmp_path / "a.svs", tissue(512, 512), downsamples=[1])
    tifffile.imwrite(path, tissue(128, 128), append="force", tile=(64, 64), description="Aperio\nlabel 128x128")
    with closing(open_slide(path, "tiff")) as slide:
        assert len(slide.levels) == 1


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_pixels_are_white(tmp_path, name):
    pixels = np.dstack([tissue(*SMALL), np.full(SMALL[::-1], 255, np.uint8)])
    pixels[:100] = 0
    Image.fromarray(pixels).save(tmp_path / name)
    read = read_level(tmp_path / name, "image")
    assert (read[:100] == 255).all()
    assert np.array_equal(read[100:], pixels[100:, :, :3])


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_picture_that_is_cut_short_is_refused(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(tissue(*SMALL)).save(path)
    assert difference(read_level(path, "image"), tissue(*SMALL)).mean() < 3
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SlideError, match="damaged or cut short"):
        open_slide(path, "image")


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.ones((300, 300), np.uint8), "label mask"),
        (np.ones((300, 300, 3), np.uint16), "fluorescence"),
        (np.ones((5, 300, 300), np.uint8), "5 channels"),
    ],
)
def test_images_that_are_not_rgb_are_named(tmp_path, pixels, message):
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, tile=(128, 128))
    with pytest.raises(SlideError, match=message):
        open_slide(tmp_path / "a.ome.tif", "tiff")


@needs_cucim
def test_cucim_is_not_given_a_codec_that_crashes_it(shared_data):
    with pytest.raises(UnsupportedError):
        open_slide(shared_data / "slides" / "boxes.tiff", "cucim")
