import cv2
import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv
from PIL import Image
from scipy import ndimage

from featcache.patches.quality import measure
from tests.slides.helpers import tissue


def squares(paths):
    pictures = []
    for path in sorted(paths):
        with Image.open(path) as image:
            pictures.append(np.asarray(image)[:, : image.height])
    return np.stack(pictures)


def test_focus_is_the_variance_of_the_laplacian():
    patch = tissue(224, 224)
    expected = ndimage.laplace(np.asarray(Image.fromarray(patch).convert("L"), float), mode="mirror").var()
    assert measure(patch[None], smear=False)["focus"] == pytest.approx([expected], rel=0.01)


def test_coverage_is_the_share_of_nuclei():
    patches = np.stack([tissue(448, 448, nuclei=density) for density in (0, 2000, 8000)])
    nucleus = np.pi * 4 * 2.85e-6  # mm², as they are drawn
    expected = 1 - np.exp(-nucleus * np.array([0, 2000, 8000]))
    assert measure(patches, smear=False)["coverage"] == pytest.approx(expected, rel=0.25, abs=0.01)


def test_real_tissue_ranks_by_its_cells(shared_data):
    kinds = [squares(shared_data.glob(f"patches/crc_val_he/{kind}*")) for kind in ("ADI", "STR", "TUM", "LYM")]
    coverage = [np.median(measure(patches, smear=False)["coverage"]) for patches in kinds]
    assert coverage == sorted(coverage)


def test_smear_coverage_is_the_share_in_the_colour_range(shared_data):
    fields = squares(shared_data.glob("smears/*"))[::3]
    hue, saturation, _ = np.moveaxis(rgb_to_hsv(fields / 255) * (180, 255, 255), -1, 0).round()
    expected = ((hue >= 107) & (hue <= 136) & (saturation >= 12)).mean(axis=(1, 2))
    assert expected.min() > 0.01  # each field has a white cell
    assert measure(fields, smear=True)["coverage"] == pytest.approx(expected, abs=0.01)


def test_a_focus_of_50_parts_real_smears_from_blurred_copies(shared_data):
    # The fields state no scale; their red cells, of about 7.5 µm, span about 15 pixels after this reduction.
    fields = np.stack([np.asarray(Image.fromarray(field).reduce(7)) for field in squares(shared_data.glob("smears/*"))])
    blurred = np.stack([cv2.GaussianBlur(field, (0, 0), 1.5) for field in fields])
    assert measure(blurred, smear=True)["focus"].max() < 50 < measure(fields, smear=True)["focus"].min()
