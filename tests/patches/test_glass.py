import cv2
import numpy as np
import pytest
from PIL import Image

from featcache.patches.glass import impossible_glass
from tests.slides.helpers import tissue


def converted_again(pixels):
    return np.asarray(Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))


def left_unconverted(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def test_real_overviews_pass_and_fail_once_misread(shared_data):
    folders = "tissue", "tissue/pen_overviews", "patches/overviews_histolab", "smears"
    paths = [path for folder in folders for path in (shared_data / folder).glob("*.*g") if "mask" not in path.name]
    assert len(paths) > 50
    for path in paths:
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB"))[::2, ::2]
        assert impossible_glass(pixels) is None, path.name
        assert "magenta" in impossible_glass(converted_again(pixels)), path.name
        assert "salmon" in impossible_glass(left_unconverted(pixels)), path.name


def test_real_tissue_without_glass_passes(shared_data):
    for path in (shared_data / "patches" / "crc_val_he").iterdir():
        assert impossible_glass(cv2.imread(path, cv2.IMREAD_COLOR_RGB)) is None, path.name


def test_skipped_tiles_do_not_vouch_for_the_others():
    pixels = converted_again(tissue(fill=0.5)).copy()
    pixels[:, :700] = 255
    assert "magenta" in impossible_glass(pixels)


def test_glass_of_any_strong_colour_is_impossible():
    pixels = tissue(fill=0.5)
    pixels[..., 0] //= 3
    assert "strongly coloured" in impossible_glass(pixels)


@pytest.mark.parametrize("ink", [(255, 120, 255), (240, 128, 128), (40, 220, 90)])
def test_ink_of_those_colours_beside_real_glass_passes(ink):
    pixels = tissue(fill=0.3)
    pixels[:200] = ink
    assert impossible_glass(pixels) is None


def test_a_test_chart_passes():
    rows, columns = np.mgrid[:256, :256].astype(np.uint8)
    assert impossible_glass(np.dstack([rows, columns, np.full_like(rows, 220)])) is None
    assert impossible_glass(np.full((64, 64, 3), (220, 90, 160), np.uint8)) is None


def test_most_misread_tissue_fails_even_without_glass(shared_data):
    patches = [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in (shared_data / "patches" / "crc_val_he").iterdir()]
    for misread in (converted_again, left_unconverted):
        assert np.mean([impossible_glass(misread(patch)) is not None for patch in patches]) > 0.9
