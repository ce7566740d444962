import numpy as np
import pytest

from featcache.cache.slide import SlideRecord
from featcache.patches.regions import Region
from featcache.selector.cvat import MarkedImage
from featcache.selector.marks import label_patches, meanings, slide_of
from featcache_stats.common.errors import DataError, UsageError

RECORD = SlideRecord(slide_id="a", fingerprint="", footprint=100, width=600, height=100, bounds_x=100)
COORDS = np.array([(x, 0) for x in range(0, 600, 100)])
MEANING = {"in": 1, "out": 0}


def band(label, left, right, bottom=100):
    return Region(label, [np.array([(left, 0), (right, 0), (right, bottom), (left, bottom)], float)])


def test_qupaths_regions_start_at_the_bounds_and_the_smaller_one_decides():
    regions = [band("in", 100, 200), band("out", 0, 320), band("other", 400, 500)]
    assert label_patches(RECORD, COORDS, [MarkedImage("a", regions)], MEANING).tolist() == [-1, 0, 1, 0, -1, -1]


def test_a_square_overview_is_stretched_over_the_whole_slide():
    image = MarkedImage("a", [band("in", 0, 10, 30), band("out", 25, 30, 30)], size=(30, 30))
    assert label_patches(RECORD, COORDS, [image], MEANING).tolist() == [1, 1, -1, -1, -1, 0]


@pytest.mark.parametrize("name", ["a.1.png", "batch 2/a.1.svs.jpg", "C:\\marks\\a.1.geojson"])
def test_a_file_is_matched_to_its_slide(name):
    assert slide_of(MarkedImage(name, []), ["a", "a.1"]) == "a.1"


def labelled(*labels):
    return [MarkedImage("a", [band(label, 0, 1) for label in labels])]


def test_labels_are_read_in_any_case_and_others_are_reported(caplog):
    assert meanings(labelled("Included ", "EXCLUDE", "Ignore*", "note"), (), ()) == {
        "Included ": 1, "EXCLUDE": 0, "Ignore*": 0,
    }  # fmt: skip
    assert '"note" are not used' in caplog.text
    assert meanings(labelled("ROI", "thick", "thin"), ["roi"], ["thick", "thin"]) == {"ROI": 1, "thick": 0, "thin": 0}


@pytest.mark.parametrize(
    ("include", "exclude", "error", "message"),
    [
        ((), (), DataError, 'say with `include`.*"bad", "good"'),
        (["good"], ["bda"], DataError, 'no region is labelled "bda"'),
        (["good"], ["Good"], UsageError, "the same label"),
    ],
)
def test_labels_that_are_unclear_are_explained(include, exclude, error, message):
    with pytest.raises(error, match=message):
        meanings(labelled("good", "bad"), include, exclude)
