"""Files that other programs wrote, held to the picture that each was made from."""

import io
from contextlib import closing

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from featcache.slides import tiff_level
from featcache.slides.errors import ReaderError
from featcache.slides.readers import open_slide
from featcache.slides.second_opinion import check_colours
from featcache.slides.tiff_colours import Colours
from featcache.synthetic.slides import write_slide
from tests.extraction.helpers import colors, expected_colors, stored
from tests.slides.helpers import (
    difference,
    drop_tiles,
    needs_cucim,
    openslide_pixels,
    overwrite_tag,
    read_level,
    tissue,
    write_tiff,
)

READABLE = [
    "aperio-33003-422.svs",
    "aperio-empty-tile.svs",
    "bioformats-jpeg2000.ome.tif",
    "bioformats-jpeg-tagged-rgb.ome.tif",
    "vips-jpeg2000.tif",
]


@pytest.fixture(scope="module")
def source(shared_data):
    return openslide_pixels(shared_data / "slides" / "CMU-1-Small-Region.svs", (400, 600), (1536, 1536))


def reduced(pixels, factor):
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def as_ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def assert_reads_as(path, expected, folder, reader="tiff"):
    """The whole command gives the picture's colours, through this reader."""
    assert not colors(path, folder / "cache", slide_mpp=0.5, patch_size=64, tissue="all").failures
    group = stored(folder / "cache", "a")
    assert group.attrs["reader"] == reader
    assert difference(group["features"][:], expected_colors(write_tiff(folder / "x.tif", expected), group)).mean() < 1.5


@pytest.mark.parametrize("name", READABLE)
def test_each_programs_file_reads_as_its_source_at_every_level(shared_data, source, name):
    path = shared_data / "colour" / name
    with closing(open_slide(path, "tiff")) as slide:
        check_colours(slide)
        factors = [round(level.downsample) for level in slide.levels]
    for level, factor in enumerate(factors):
        ours = reduced(read_level(path, "tiff", level), 8)
        assert np.quantile(difference(ours, reduced(source, 8 * factor)), 0.995) < 8


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["auto", "openslide", pytest.param("cucim", marks=needs_cucim)])
def test_no_reader_caches_wrong_colours(shared_data, source, tmp_path, reader):
    options = {"reader": reader, "slide_mpp": 0.5, "patch_size": 128, "tissue": "all"}
    result = colors(shared_data / "colour", tmp_path / "cache", **options)
    assert len(result.extracted) == (5 if reader == "auto" else 2)
    for slide_id in result.extracted:
        group = stored(tmp_path / "cache", slide_id)
        assert (
            difference(group["features"][:], expected_colors(write_tiff(tmp_path / "x.tif", source), group)).max() < 8
        )
    assert reader == "cucim" or "planar YCbCr" in result.failures["bioformats-jpeg-planar"]
    assert not any("corrupt" in cause or "cut short" in cause for cause in result.failures.values())


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
@pytest.mark.parametrize(("tile", "reader"), [((256, 256), "tiff"), (None, "image")])
def test_lossless_ycbcr(tmp_path, compression, tile, reader):
    pixels = tissue(600, 500, fill=0.6)
    settings = {"photometric": "ycbcr", "subsampling": (1, 1), "compression": compression, "tile": tile}
    assert_reads_as(write_tiff(tmp_path / "a.tif", as_ycbcr(pixels), **settings), pixels, tmp_path, reader)


def test_ycbcr_of_studio_range_goes_to_openslide(tmp_path):
    pixels = tissue(600, 500, fill=0.6)
    squeezed = (as_ycbcr(pixels) - np.array([0, 128, 128])) * np.array([219, 224, 224]) / 255 + [16, 128, 128]
    path = write_tiff(tmp_path / "a.tif", squeezed.round().astype(np.uint8), photometric="ycbcr", subsampling=(1, 1))
    overwrite_tag(path, "ReferenceBlackWhite", lambda _: (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1))
    assert_reads_as(path, pixels, tmp_path, "openslide")


def write_pillow_tiles(path, pixels, *, photometric, whole=True, **saving):
    """A TIFF of tiles that Pillow encoded, whatever the tag says."""

    def tiles():
        for top in range(0, pixels.shape[0], 256):
            for left in range(0, pixels.shape[1], 256):
                tile = Image.fromarray(pixels[top : top + 256, left : left + 256])
                (tile.crop((0, 0, 256, 256)) if whole else tile).save(file := io.BytesIO(), "JPEG", **saving)
                yield file.getvalue()

    tifffile.imwrite(path, tiles(), shape=pixels.shape, dtype=np.uint8, tile=(256, 256), compression="jpeg")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(photometric)
    return path


@pytest.mark.parametrize("photometric", [2, 6])
@pytest.mark.parametrize("saving", [{"subsampling": 0}, {"subsampling": 2}, {"keep_rgb": True}])
def test_jpeg_tiles_whatever_the_tag_says(tmp_path, photometric, saving):
    pixels = tissue(600, 500, fill=0.6)
    assert_reads_as(write_pillow_tiles(tmp_path / "a.tif", pixels, photometric=photometric, **saving), pixels, tmp_path)


def test_edge_tiles_that_are_cropped_are_not_corrupt(tmp_path):
    pixels = tissue(600, 500, fill=0.6)
    assert_reads_as(write_pillow_tiles(tmp_path / "a.tif", pixels, photometric=6, whole=False), pixels, tmp_path)


def test_three_grey_channels_are_not_held_to_openslides_grey(tmp_path):
    pixels = tissue(600, 500, fill=0.6)
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), tile=(256, 256), photometric="minisblack", metadata={"axes": "CYX"}
    )
    assert_reads_as(path, pixels, tmp_path)


@pytest.mark.parametrize("codec", ["jpeg-rgb", "jpeg-ycbcr", "jpeg2000-rgb", "jpeg2000-ycbcr"])
def test_the_second_opinion_catches_a_wrong_colour_space(tmp_path, monkeypatch, codec):
    path = write_slide(tmp_path / "a.svs", tissue(600, 500), codec=codec)
    monkeypatch.setattr(tiff_level, "tile_colours", lambda *_: Colours(ycbcr=codec.endswith("rgb")))
    with closing(open_slide(path, "tiff")) as slide, pytest.raises(ReaderError, match="different colours"):
        check_colours(slide)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_impossible_glass_fails_the_slide_whichever_reader_gives_it(tmp_path, name):
    salmon = as_ycbcr(tissue(600, 500, fill=0.6))
    write_tiff(tmp_path / name, salmon) if name == "a.tif" else Image.fromarray(salmon).save(tmp_path / name)
    assert "glass is salmon" in colors(tmp_path / name, tmp_path / "cache", slide_mpp=0.5).failures["a"]


@pytest.mark.parametrize("shrink", [1, 2])
def test_a_tile_missing_from_a_coarse_level_is_made_from_the_finer_one(tmp_path, shrink):
    path = write_slide(tmp_path / "a.svs", tissue(2243, 1795))
    whole = read_level(path, "tiff", 1, shrink)
    drop_tiles(path, {1, 5}, page=1)
    assert difference(read_level(path, "tiff", 1, shrink), whole).mean() < 2


def write_jpeg2000(path, levels, *, compression):
    """A generic TIFF of bare codestreams, which do not say what their values mean."""
    with tifffile.TiffWriter(path) as tiff:
        for level in levels:
            count = len(level) // 256
            tiles = [tile for strip in np.vsplit(level, count) for tile in np.hsplit(strip, count)]
            coded = (imagecodecs.jpeg2k_encode(tile.copy(), codecformat="j2k") for tile in tiles)
            tiff.write(
                coded, shape=level.shape, dtype=np.uint8, tile=(256, 256), compression=compression, metadata=None
            )
    return path


@pytest.mark.parametrize(("conversions", "kept"), [((0, 0), 2), ((1, 1), 2), ((1, 2), 1)])
def test_levels_that_libvips_converted_twice_are_not_used(tmp_path, conversions, kept):
    pixels = tissue(512, 512, fill=0.6)
    levels = [pixels, reduced(pixels, 2)]
    for index, count in enumerate(conversions):
        for _ in range(count):
            levels[index] = as_ycbcr(levels[index])
    write_jpeg2000(tmp_path / "a.tif", levels, compression=33004)
    with closing(open_slide(tmp_path / "a.tif", "tiff")) as slide:
        assert len(slide.levels) == kept
    for level in range(kept):
        assert difference(read_level(tmp_path / "a.tif", "tiff", level), reduced(pixels, level + 1)).mean() < 2


def test_a_level_in_another_colour_space_than_its_neighbour_is_refused(tmp_path):
    """Level 0 has too little detail to show that it is YCbCr, and the glass is looked at in the other level."""
    blurred = Image.fromarray(tissue(1024, 1024, fill=0.6)).filter(ImageFilter.GaussianBlur(16))
    levels = [as_ycbcr(np.asarray(blurred.reduce(factor))) for factor in (1, 4)]
    with closing(open_slide(write_jpeg2000(tmp_path / "a.tif", levels, compression=33003), "tiff")) as slide:
        assert [level.colours.ycbcr for level in slide.tiff_levels] == [False, True]
        with pytest.raises(ReaderError, match="two of its levels"):
            check_colours(slide)
