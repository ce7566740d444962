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
    "wrap", [lambda one: one, lambda one: [one], lambda one: {"type": "FeatureCollection", "features": [one]}]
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


def aperio_region(points, kind=0, negative=0):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
    return (
        f'<Region Id="1" Type="{kind}" Zoom="0.04" Text="" NegativeROA="{negative}" InputRegionId="0" Analyze="1">'
        f"<Attributes/><Vertices>{vertices}</Vertices></Region>"
    )


def aperio(*layers):
    annotations = "".join(
        f'<Annotation Id="1" Name="" Type="4"><Attributes/><Regions><RegionAttributeHeaders/>{"".join(regions)}'
        "</Regions><Plots/></Annotation>"
        for regions in layers
    )
    return f'<Annotations MicronsPerPixel="0.252100">{annotations}</Annotations>'


def asap_annotation(points, kind="Polygon", group="None"):
    coordinates = [f'<Coordinate Order="{order}" X="{x}" Y="{y}" />' for order, (x, y) in enumerate(points)]
    shuffled = "".join(coordinates[::2] + coordinates[1::2])
    return (
        f'<Annotation Name="é" Type="{kind}" PartOfGroup="{group}"><Coordinates>{shuffled}</Coordinates></Annotation>'
    )


def asap(*annotations):
    body = f"<Annotations>{''.join(annotations)}</Annotations><AnnotationGroups />"
    return f'<?xml version="1.0"?><ASAP_Annotations>{body}</ASAP_Annotations>'


def xml_mask(tmp_path, text, origin=(0, 0), encoding="utf-8"):
    (tmp_path / "a.XML").write_text(text, encoding)
    return region_mask(tmp_path / "a.XML", (500, 1000), (2000, 1000), origin)


BIG = square(100, 200, 600)[:4]
SMALL = square(300, 400, 200)[:4]


@pytest.mark.parametrize(
    ("text", "area"),
    [
        (aperio([aperio_region(BIG)]), 600**2),
        (aperio([aperio_region(BIG, kind=1)]), 600**2),
        (aperio([aperio_region(BIG[::2], kind=1)]), 600**2),
        (aperio([aperio_region([(700, 200), (100, 600)], kind=2)]), np.pi * 300 * 200),
        (aperio([aperio_region(SMALL, negative=1), aperio_region(BIG)]), 600**2 - 200**2),
        (aperio([aperio_region(BIG)], [aperio_region(SMALL, negative=1)]), 600**2 - 200**2),
        (aperio([aperio_region(BIG), aperio_region(SMALL, negative=1)], [aperio_region(SMALL)]), 600**2),
        (aperio([aperio_region(BIG, negative=1)]), 2000 * 1000 - 600**2),
        (aperio([aperio_region(BIG[::2], kind=3), aperio_region(BIG, kind=4), aperio_region([])], []), 0),
        (asap(asap_annotation(BIG)), 600**2),
        (asap(asap_annotation([(f"{x},5", f"{y},25") for x, y in BIG], "Rectangle")), 600**2),
        (asap(asap_annotation(BIG, "Spline", "_0"), asap_annotation(SMALL, group="_2")), 600**2 - 200**2),
        (asap(asap_annotation(SMALL, group="Exclusion"), asap_annotation(BIG, group="Tumor")), 600**2 - 200**2),
        (asap(asap_annotation(BIG, "PointSet"), asap_annotation(BIG[:1], "Dot")), 0),
    ],
    ids=lambda value: "xml" if isinstance(value, str) else None,
)
def test_xml_regions_cover_their_area(tmp_path, text, area):
    assert 4 * xml_mask(tmp_path, text).sum() == pytest.approx(area, rel=0.015)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_xml_counts_from_the_corner_of_the_slide_and_not_from_its_bounds(tmp_path, encoding):
    rows, columns = np.nonzero(xml_mask(tmp_path, asap(asap_annotation(BIG)), (500, 100), encoding))
    assert 2 * np.array([columns.mean(), rows.mean()]) == pytest.approx([400, 500], abs=2)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<annotations/>",
        aperio([aperio_region(BIG)])[:-20],
        aperio([aperio_region(BIG, kind="Polygon")]),
        aperio([aperio_region([("nan", 1)])]),
        asap(asap_annotation([("", 1)])),
    ],
    ids=range(6),
)
def test_other_xml_is_refused(tmp_path, text):
    with pytest.raises(DataError, match=r"a\.XML is not XML as Aperio ImageScope or ASAP saves it"):
        xml_mask(tmp_path, text)


def test_imagescopes_xml_is_refused_for_a_slide_with_bounds(tmp_path):
    with pytest.raises(DataError, match="would be misplaced"):
        xml_mask(tmp_path, aperio([aperio_region(BIG)]), (500, 100))
