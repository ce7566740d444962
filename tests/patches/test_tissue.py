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
    "purple": (110, 40, 160),
    "plum": (128, 0, 128),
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
        [np.hstack([picture(shared_data, name, 16) for name in row]) for row in np.split(np.array(names), 7)]
    )
    masks = find_tissue(overview, "stain")
    assert not masks.pen.any()
    assert masks.tissue[14:].all()
    assert masks.tissue[:14].mean() > 0.8  # fat


def test_the_smear_range_finds_white_cells_and_not_red_cells_or_glass(shared_data):
    overview = picture(shared_data, "smears/BloodImage_00009.jpg", 4)
    found = find_tissue(overview, "smear").tissue
    assert found[70, 48]  # the eosinophil's nucleus
    assert not found[94, 128]  # a red cell
    assert found.mean() < 0.25


@pytest.mark.parametrize("pen", PENS)
def test_a_ring_of_pen_is_followed_from_glass_over_tissue(pen):
    overview = np.tile(glass(), (2, 2, 1))
    overview[:, :200] = np.tile(stained(fill=1), (2, 1, 1))
    ring = cv2.GaussianBlur(cv2.circle(np.zeros((300, 400)), (230, 150), 100, (0.8,), 24), (0, 0), 1.5)
    masks = find_tissue((overview + (np.array(PENS[pen]) - overview) * ring[..., None]).astype(np.uint8), "stain")
    assert masks.pen[ring > 0.4].mean() > 0.98
    assert not masks.tissue[:, 204:].any()
    assert masks.tissue[:, :100].all()


def test_small_holes_are_tissue_and_large_ones_are_not():
    overview = stained(fill=1)
    overview[20:40, 20:40] = overview[40:120, 90:170] = GLASS
    found = find_tissue(overview, "stain").tissue
    assert found[20:40, 20:40].all()
    assert not found[44:116, 94:166].any()


def test_a_smooth_tint_a_shadow_and_a_straight_edge_on_glass_are_not_tissue():
    overview = glass().astype(float)
    for row, spread, absorbed in (
        (30, 8, (0, 8, 20)),
        (70, 8, (3, 10, 4)),
        (110, 10, (70, 70, 70)),
        (135, 1, (120,) * 3),
    ):
        overview -= np.exp(-0.5 * ((np.arange(150) - row) / spread) ** 2)[:, None, None] * absorbed
    assert not find_tissue(overview.astype(np.uint8), "stain").tissue.any()


@pytest.mark.parametrize("method", ["stain", "smear", "all"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (3, 2), (31, 45)])
def test_an_overview_of_any_size_gives_masks_of_that_size(method, shape):
    masks = find_tissue(stained(fill=1)[: shape[0], : shape[1]], method)
    assert masks.tissue.shape == masks.pen.shape == shape


def patch_shares(mask):
    """The share of each patch of 224 µm that a mask at 8 µm/px covers."""
    rows, columns = (side // 28 for side in mask.shape)
    return mask[: rows * 28, : columns * 28].reshape(rows, 28, columns, 28).mean((1, 3))


def test_marker_negative_kidney_is_tissue(shared_data):
    overview = picture(shared_data, "tissue/kidney-cytokeratin.jpg")
    darker_than_glass = patch_shares(overview.mean(axis=2) < 232)
    found = patch_shares(find_tissue(overview, "stain").tissue)
    assert (darker_than_glass > 0.8).sum() > 400
    assert found[darker_than_glass > 0.8].min() > 0.75
    assert found[darker_than_glass == 0].max() < 0.25


def test_a_coverslips_edge_and_a_tinted_band_are_not_tissue(shared_data):
    found = find_tissue(picture(shared_data, "tissue/coverslip-ihc.png"), "stain").tissue
    assert found[[330, 410, 290, 255], [800, 620, 1030, 1080]].all()
    found[220:, 550:900] = found[120:360, 940:1180] = False  # the two pieces
    assert patch_shares(found).max() < 0.25


@pytest.mark.parametrize(("name", "least"), [("green-pen-fat", 0.99), ("red-pen", 0.83)])
def test_pen_agrees_with_histoqcs_masks(shared_data, name, least):
    marked = picture(shared_data, f"tissue/{name}.mask.png")[..., 0] > 0
    ink = marked if marked.mean() < 0.5 else ~marked
    masks = find_tissue(picture(shared_data, f"tissue/{name}.png"), "stain")
    assert masks.pen[ink].mean() > least
    assert masks.pen[~ink].mean() < 0.03


@pytest.mark.parametrize(
    ("name", "fat"), [("green-pen-fat.png", np.s_[600:720, 220:340]), ("pen_overviews/09.jpg", np.s_[380:480, 300:420])]
)
def test_real_fat_is_tissue(shared_data, name, fat):
    assert find_tissue(picture(shared_data, f"tissue/{name}"), "stain").tissue[fat].mean() > 0.9


def restained(overview, change):
    """Apply `change` to the optical density of what is darker than glass."""
    density = -np.log(np.maximum(overview, 1) / np.float32(240))
    return (240 * np.exp(-np.where(density > 0, change(density), density))).astype(np.uint8)


def deep_red(density):
    return density[..., 1:2] * (0.25, 1.7, 1.15)


def on_the_right(change):
    return lambda image: np.hstack([image[:, : image.shape[1] // 2], change(image)[:, image.shape[1] // 2 :]])


CHANGES = {
    "faded": lambda image: restained(image, lambda density: 0.2 * density),
    "thick": lambda image: restained(image, lambda density: 2.5 * density),
    "half thick": on_the_right(lambda image: restained(image, lambda density: 2.5 * density)),
    "deep red": lambda image: restained(image, deep_red),
    "half deep red": on_the_right(lambda image: restained(image, deep_red)),
    "pink glass": lambda image: (image * (0.93, 0.86, 0.92)).astype(np.uint8),
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_real_tissue_keeps_its_mask_however_it_was_stained(shared_data, change):
    overview = picture(shared_data, "tissue/kidney-he.jpg")
    expected = find_tissue(overview, "stain").tissue
    found = find_tissue(CHANGES[change](overview), "stain").tissue
    assert 0.55 < expected.mean() < 0.7
    assert (found & expected).sum() / (found | expected).sum() > 0.95
