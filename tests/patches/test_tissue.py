import cv2
import numpy as np
import pytest
from PIL import Image

from featcache.patches.tissue import find_tissue
from featcache.synthetic.tissue import GLASS
from featcache_stats.common.errors import SlideError
from tests.slides.helpers import tissue

PENS = {
    "green": (20, 130, 80),
    "blue": (30, 60, 180),
    "navy": (20, 20, 140),
    "red": (205, 30, 45),
    "black": (25, 25, 30),
}


def stained(strength=1.0, **knobs):
    """An overview of 150 × 200 pixels that is all tissue."""
    pixels = np.asarray(Image.fromarray(tissue(1600, 1200, mpp=1, **knobs)).reduce(8))
    return (GLASS + (pixels - np.array(GLASS)) * strength).astype(np.uint8)


def glass():
    return (GLASS + np.random.default_rng(0).normal(0, 0.7, (150, 200, 3))).astype(np.uint8)


def picture(shared_data, name, reduce=1):
    with Image.open(shared_data / name) as image:
        return np.asarray(image.convert("RGB").reduce(reduce))


@pytest.mark.parametrize("opacity", [1, 0.6])
@pytest.mark.parametrize("pen", PENS)
@pytest.mark.parametrize("beside_tissue", [True, False])
def test_pen_on_glass_is_not_tissue(pen, opacity, beside_tissue):
    overview = glass()
    overview[:, :80] = stained()[:, :80] if beside_tissue else overview[:, :80]
    stroke = cv2.GaussianBlur(cv2.line(np.zeros((150, 200)), (120, 0), (180, 150), (opacity,), 24), (0, 0), 1.5)
    overview = (overview + (np.array(PENS[pen]) - overview) * stroke[..., None]).astype(np.uint8)
    masks = find_tissue(overview, "stain")
    assert not masks.tissue[:, 85:].any()
    assert masks.tissue[:, :78].all() == beside_tissue


@pytest.mark.parametrize("tint", [GLASS, (255, 255, 255), (228, 214, 230), (238, 232, 210), (205, 205, 205)])
def test_pale_dark_and_thin_tissue_are_all_found_on_any_glass(tint):
    overview, truth = glass(), np.zeros((150, 200), bool)
    for place, pixels in (
        (np.s_[10:90, 10:70], stained(1.15, nuclei=25_000)),
        (np.s_[10:90, 70:130], stained(0.2, nuclei=300)),
        (np.s_[120:128, 10:190], stained()),
    ):
        overview[place], truth[place] = pixels[place], True
    masks = find_tissue(np.minimum(overview * (np.array(tint) / GLASS), 255).astype(np.uint8), "stain")
    assert masks.tissue[truth].mean() > 0.99
    assert masks.tissue[~truth].mean() < 0.01
    assert not masks.pen.any()


@pytest.mark.parametrize("strength", [1, 0.3])
def test_tissue_that_fills_the_image_is_found(strength):
    assert find_tissue(stained(strength), "stain").tissue.mean() > 0.99


def test_tinted_glass_beside_white_filler_is_blank():
    overview = (glass() * np.array([0.97, 0.93, 0.97])).astype(np.uint8)
    overview[:60] = 255
    assert not find_tissue(overview, "stain").tissue.any()


def test_black_filler_around_a_slide_is_neither_tissue_nor_fluorescence():
    overview = stained()
    overview[:80] = 0
    found = find_tissue(overview, "stain").tissue
    assert not found[:80].any()
    assert found[90:].all()


def test_a_stain_in_the_colour_of_pen_can_be_kept():
    trichrome = stained()[..., [1, 1, 0]] // np.array([3, 2, 1], np.uint8)
    assert find_tissue(trichrome, "stain").tissue.mean() < 0.5
    assert find_tissue(trichrome, "stain", without_pen=False).tissue.all()


@pytest.mark.parametrize(
    ("background", "label"),
    [((0, 0, 0), (1, 1, 1)), ((0, 0, 0), (255, 255, 255)), (GLASS, (255, 0, 0)), (GLASS, (255, 0, 255))],
)
def test_a_label_mask_is_named(background, label):
    overview = np.full((150, 200, 3), background, np.uint8)
    overview[30:100, 30:150] = label
    with pytest.raises(SlideError, match="label mask"):
        find_tissue(overview, "stain")


# Points, as (x, y), that are plainly one thing in each picture.
@pytest.mark.parametrize(
    ("name", "tissue_at", "pen_at", "glass_at"),
    [
        ("diagnostic-slide-thumb-rgb", [(300, 200), (130, 380)], [(440, 250), (300, 35), (280, 470)], [(30, 30)]),
        ("tcga-green-pen", [(600, 300), (150, 500)], [(330, 250), (280, 550)], []),
        ("tcga-red-pen", [(400, 250), (300, 150)], [(80, 280)], []),
        ("wsi-blue-pen", [(90, 40), (60, 90)], [(165, 68), (160, 110), (165, 1)], [(130, 120), (150, 30)]),
    ],
)
def test_real_overviews_with_pen(shared_data, name, tissue_at, pen_at, glass_at):
    masks = find_tissue(picture(shared_data, f"patches/overviews_histolab/{name}.png"), "stain")
    for points, expected in ((tissue_at, (True, False)), (pen_at, (False, True)), (glass_at, (False, False))):
        assert [(masks.tissue[y, x], masks.pen[y, x]) for x, y in points] == [expected] * len(points)


def test_real_tissue_of_every_kind_is_not_pen(shared_data):
    names = sorted(path.relative_to(shared_data) for path in shared_data.glob("patches/crc_val_he/*"))
    overview = np.vstack(
        [np.hstack([picture(shared_data, each, 16) for each in row]) for row in np.split(np.array(names), 7)]
    )
    masks = find_tissue(overview, "stain")
    assert not masks.pen.any()
    assert masks.tissue[14:].all()  # the first row is fat, which is mostly holes


def test_the_smear_range_finds_white_cells_and_not_red_cells_or_glass(shared_data):
    overview = picture(shared_data, "smears/BloodImage_00009.jpg", 4)
    found = find_tissue(overview, "smear").tissue
    assert found[70, 48]  # the eosinophil's nucleus
    assert not found[94, 128]  # a red cell
    assert found.mean() < 0.25
