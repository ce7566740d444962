import json

import numpy as np
import pytest
from PIL import Image

from featcache.patches.regions import read_geojson, region_mask
from featcache_stats.common.errors import DataError


def square(left, top, side):
    return [[left, top], [left + side, top], [left + side, top + side], [left, top + side], [left, top]]


def feature(*rings, label=None, kind="Polygon"):
    properties = {"classification": {"name": label}} if label else {}
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": list(rings)}, "properties": properties}


def mask_of(tmp_path, content):
    (tmp_path / "a.geojson").write_text(json.dumps(content))
    return region_mask(tmp_path / "a.geojson", (100, 200), (2000, 1000), (0, 0))


@pytest.mark.parametrize(
    "wrap", [lambda each: each, lambda each: [each], lambda each: {"type": "FeatureCollection", "features": [each]}]
)
def test_each_form_that_qupath_exports_is_read_with_its_holes(tmp_path, wrap):
    mask = mask_of(tmp_path, wrap(feature(square(100, 200, 600), square(300, 400, 200))))
    assert [mask[25, 15], mask[50, 40], mask[25, 75]] == [True, False, False]
    assert mask.sum() == pytest.approx(60**2 - 20**2, rel=0.07)


def test_overlapping_regions_add_up_and_ignored_ones_are_cut_out(tmp_path):
    regions = [feature(square(0, 0, 600)), feature([square(300, 0, 600)], kind="MultiPolygon")]
    ignored = feature(square(0, 0, 200), label="Ignore*")
    mask = mask_of(tmp_path, [*regions, ignored, feature(5, 5, kind="Point")])
    assert [mask[10, 10], mask[10, 45], mask[10, 80], mask[10, 150]] == [False, True, True, False]
    assert mask_of(tmp_path, [ignored]).mean() == pytest.approx(0.98, abs=0.005)


@pytest.mark.parametrize("text", ["", "[1]", '{"type": "Polygon", "coordinates": [[1, 2]]}', "[" * 5000])
def test_other_files_are_refused(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(DataError, match=r"a\.geojson is not GeoJSON"):
        read_geojson(tmp_path / "a.geojson")


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_a_mask_image_of_any_mode_and_size_marks_what_is_not_zero(tmp_path, mode):
    values = np.zeros((50, 100), np.uint8)
    values[:, 30:] = 255 if mode == "1" else 1
    Image.fromarray(values).convert(mode).save(tmp_path / "a.png")
    mask = region_mask(tmp_path / "a.png", (100, 200), (2000, 1000), (0, 0))
    assert np.array_equal(mask, np.broadcast_to(np.arange(200) >= 60, (100, 200)))


def test_a_mask_of_another_shape_is_refused(tmp_path):
    Image.new("L", (100, 100), 255).save(tmp_path / "a.png")
    with pytest.raises(DataError, match="must span the whole slide"):
        region_mask(tmp_path / "a.png", (100, 200), (2000, 1000), (0, 0))
