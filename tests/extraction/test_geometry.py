"""Which microns a patch covers, and which pixels it gets."""

import functools
import json

import numpy as np
import pytest
from PIL import Image, ImageCms

from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.extraction import pipeline, set_buffer
from featcache.synthetic.slides import write_slide
from tests.extraction.helpers import colors, cosines, expected_colors, slide, stored
from tests.patches.test_regions import feature, square
from tests.slides.helpers import (
    READERS,
    corrupt_tile,
    difference,
    drop_tiles,
    openslide_pixels,
    tissue,
    write_leica,
    write_tiff,
)


def position_colours(width, height):
    pixels = np.full((height, width, 3), 170, np.uint8)
    pixels[..., 0] = np.linspace(190, 250, width)
    pixels[..., 1] = np.linspace(30, 150, height)[:, None]
    return pixels


def test_one_tissue_on_four_scanners_gives_the_same_patches(tmp_path):
    scales, finest = (0.25, 0.265, 0.35, 0.5), Image.fromarray(tissue(1792, 1344, mpp=0.25))
    for mpp in scales:
        size = round(448 / mpp), round(336 / mpp)
        write_slide(tmp_path / f"in/{mpp}.svs", np.asarray(finest.resize(size, Image.Resampling.LANCZOS)), mpp=mpp)
    colors(tmp_path / "in", tmp_path / "cache")
    features = Cache(tmp_path / "cache").open_set()
    for mpp in scales:
        group = stored(tmp_path / "cache", str(mpp))
        assert group.attrs["mpp"] == mpp  # the header also says 20×
        assert group.attrs["footprint"] * mpp == pytest.approx(112, rel=0.0025)
        assert group["coords"][:] * mpp == pytest.approx(features.coords("0.5") * 0.5, abs=0.5)
        assert difference(group["features"][:], features.features("0.5")).mean() < 0.5
        assert features.quality(str(mpp))["focus"].mean() == pytest.approx(
            features.record("0.35").quality["focus"], rel=0.2
        )


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("mpp", [1.0, 4.0])
def test_a_rounded_level_is_used_and_does_not_drift(tmp_path, reader, mpp):
    pixels = tissue(12_015, 1039, mpp=1)
    path = write_slide(tmp_path / "a.svs", pixels, mpp=0.25)
    corrupt_tile(path, 42)  # level 0 is not needed
    assert not colors(path, tmp_path / "cache", mpp=mpp, patch_size=64, reader=reader).unreadable
    group = stored(tmp_path / "cache", "a")
    side = group.attrs["footprint"]
    rows = [row for row, (x, y) in enumerate(group["coords"][:]) if x > 9000 and x + side < 12_000 and y == 0]
    whole = write_tiff(tmp_path / "whole.tif", pixels)
    assert side == 256 * mpp
    assert difference(group["features"][:], expected_colors(whole, group))[rows].mean() < 0.5


@pytest.mark.parametrize(("workers", "batch_size"), [(1, None), (2, 1), (3, 7)])
def test_each_row_is_the_patch_at_its_coordinates(tmp_path, monkeypatch, workers, batch_size):
    monkeypatch.setattr(pipeline, "_BLOCK_COLUMNS", 4)
    monkeypatch.setattr(pipeline, "_MOST_PATCHES", 10)
    monkeypatch.setattr(set_buffer, "_IN_MEMORY_BYTES", 1000)
    paths = [write_tiff(tmp_path / f"{width}.tif", position_colours(width, 448)) for width in (640, 704)]
    colors(paths, tmp_path / "cache", patch_size=64, workers=workers, batch_size=batch_size)
    for path in paths:
        group = stored(tmp_path / "cache", path.stem)
        assert group["coords"][:].tolist() == [[x, y] for y in range(0, 448, 64) for x in range(0, int(path.stem), 64)]
        assert np.array_equal(group["features"][:], expected_colors(path, group).astype(np.float16))


@pytest.mark.parametrize("reader", READERS)
def test_beyond_the_edge_is_white(tmp_path, reader):
    path = write_tiff(tmp_path / "a.tif", tissue(600, 560), compression="jpeg")
    colors(path, tmp_path / "cache", reader=reader)
    group = stored(tmp_path / "cache", "a")
    assert group["coords"][-1].tolist() == [448, 448]
    assert group["features"][-1, -3:].tolist() == [255, 255, 255]
    assert difference(group["features"][:], expected_colors(path, group)).max() < 0.1


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tiff"])
def test_plain_images(tmp_path, name):
    Image.fromarray(tissue()).save(tmp_path / name, dpi=(72, 72))
    colors(tmp_path / name, tmp_path / "cache", slide_mpp=0.25)
    group = stored(tmp_path / "cache", "a")
    expected = expected_colors(write_tiff(tmp_path / "same.tif", tissue()), group)
    assert len(expected) == 6
    assert difference(group["features"][:], expected).max() < 1


@functools.cache
def plain_resnet(path, corners, footprint):
    import timm
    import torch

    model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    patches = [Image.fromarray(openslide_pixels(path, corner, (footprint,) * 2)) for corner in corners]
    pixels = np.stack([patch.resize((224, 224), Image.Resampling.BOX) for patch in patches]) / 255
    with torch.no_grad():
        return model(torch.tensor((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(0, 3, 1, 2).float())


@pytest.mark.parametrize("reader", READERS)
def test_resnet_on_a_real_slide_agrees_with_plain_timm(tmp_path, shared_data, reader):
    path = shared_data / "slides" / "CMU-1-Small-Region.svs"
    extract(path, cache=tmp_path, mpp=0.5, reader=reader, device="cpu", workers=1)
    extract(path, cache=tmp_path, name="default", reader=reader, device="cpu", workers=1)
    for name, footprint in (("resnet18", 224), ("default", 448)):
        group = stored(tmp_path, path.stem, name)
        plain = plain_resnet(path, tuple(map(tuple, group["coords"][:].tolist())), footprint)
        assert (group.attrs["footprint"], group["features"].dtype) == (footprint, np.float16)
        agreement = cosines(group["features"][:], plain)
        assert agreement[::4].min() > 0.999
        assert agreement.min() >= 0.99


def test_an_icc_profile_is_applied_only_on_request(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")  # red for blue
    path = slide(tmp_path / "a.svs", icc_profile=swapped)
    names = [colors(path, tmp_path / "cache", icc=icc).sets[0] for icc in (False, True)]
    plain, converted = (stored(tmp_path / "cache", "a", name)["features"][:].reshape(-1, 3) for name in names)
    assert difference(converted, plain[:, ::-1]).max() < 1 < difference(converted, plain).mean()


@pytest.mark.parametrize("kind", ["leica", "sparse"])
def test_geojson_is_measured_from_the_slides_bounds(tmp_path, kind):
    if kind == "leica":
        path, (x, y) = write_leica(tmp_path / "a.scn", tissue(), offset=(448, 224)), (448, 224)
    else:
        path, (x, y) = write_tiff(tmp_path / "a.tif", tissue(), tile=(224, 224)), (0, 0)  # QuPath does not crop it
        drop_tiles(path, range(15, 20))
        drop_tiles(path, range(0, 20, 5))
    (tmp_path / "a.geojson").write_text(json.dumps([feature(square(224, 0, 448))]))
    colors(path, tmp_path / "cache", regions=tmp_path / "a.geojson")
    group = stored(tmp_path / "cache", "a")
    assert (group.attrs["bounds_x"], group.attrs["bounds_y"]) == (x, y)
    assert group["coords"][:].tolist() == [[x + dx, y + dy] for dy in (0, 224) for dx in (224, 448)]
    assert difference(group["features"][:], expected_colors(path, group)).max() < 0.1


def test_tissue_pen_and_edge_are_measured_for_each_patch(tmp_path):
    pixels = np.full((1568, 1792, 3), 243, np.uint8)
    pixels[224:1344, 224:1456] = tissue(1232, 1120)
    pixels[224:448, 224:336] = 20, 130, 80
    path = write_slide(tmp_path / "a.svs", pixels)
    colors(path, tmp_path / "cache", max_pen=0.9, min_tissue=0.1)
    features = Cache(tmp_path / "cache").open_set()
    quality = dict(
        zip(
            map(tuple, features.coords("a") // 224),
            zip(*map(features.quality("a").get, ("tissue", "pen", "edge")), strict=True),
            strict=True,
        )
    )
    assert len(quality) == 6 * 5
    assert quality[4, 3] == pytest.approx((1, 0, 224), rel=0.04)
    assert quality[3, 1] == pytest.approx((1, 0, 56), rel=0.15)
    assert quality[6, 3][0] == pytest.approx(0.5, abs=0.08)
    assert 0.2 < quality[1, 1][0] <= 0.5 <= quality[1, 1][1] < 0.75  # half of it is ink, which gets a margin
    assert features.mask("a").mean() == pytest.approx(1232 * 1120 / 1792 / 1568, abs=0.03)
    assert features.thumbnail("a").shape == (392, 448, 3)
    assert colors(path, tmp_path / "cache").patches == 6 * 5 - 1


def test_a_thin_core_gets_patches_along_its_length(tmp_path):
    pixels = np.full((896, 2240, 3), 243, np.uint8)
    pixels[380:520] = tissue(2240, 140)  # across the border between two rows of the grid
    colors(write_slide(tmp_path / "a.svs", pixels), tmp_path / "cache")
    assert set(stored(tmp_path / "cache", "a")["coords"][:, 0]) == set(range(0, 2240, 224))


def test_real_smears_are_cut_by_the_colour_range(tmp_path, shared_data):
    fields = sorted(shared_data.glob("smears/*"))[:2]
    options = {"slide_mpp": 0.1, "patch_size": 16, "min_tissue": 0.9}
    assert not colors(fields, tmp_path, tissue="smear", **options).failures
    features = Cache(tmp_path).open_set()
    assert 0 < features.record(fields[1].stem).patches < 24
    assert features.quality(fields[1].stem)["coverage"].max() > 0.8
