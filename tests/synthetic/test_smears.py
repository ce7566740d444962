"""Chiu et al.'s colour range and two quality measures, on drawn smears and on real ones."""

import cv2
import numpy as np
from PIL import Image

from featcache.patches.quality import measure
from featcache.patches.tissue import SMEAR_HSV
from featcache.synthetic.smears import draw_smear


def test_the_good_fields_are_those_that_pass_the_coarse_selection():
    pixels, good = draw_smear(5, 4, field=128, mutated=True)
    fields = pixels[256:-256, 256:-256].reshape(4, 128, 5, 128, 3).swapaxes(1, 2).reshape(-1, 128, 128, 3)
    measures = measure(fields, smear=True)
    assert np.array_equal((measures["focus"] > 50) & (measures["coverage"] > 0.2), good.ravel())


def test_on_real_smears_the_range_and_the_coverage_follow_nuclei_and_the_focus_falls_with_blur(shared_data):
    def in_range(pixels):
        return (cv2.inRange(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), *SMEAR_HSV) > 0).mean()

    images = [np.array(Image.open(file)) for file in sorted((shared_data / "smears").iterdir())]
    nucleus, red_cells = images[10][260:324, 280:344], images[10][:64, 150:214]
    assert in_range(nucleus) > 0.9 > 0.1 > in_range(red_cells)
    rich, poor = measure(np.stack([nucleus, red_cells]), smear=True)["coverage"]
    assert rich > 0.9 > 0.05 > poor
    # A red cell is 7.5 µm and about 100 px wide here, so these 480 px are 72 at Chiu's 0.5 µm/px.
    sharp = np.stack([cv2.resize(image[:, 80:560], (72, 72), interpolation=cv2.INTER_AREA) for image in images])
    blurred = np.stack([cv2.GaussianBlur(patch, (0, 0), 2) for patch in sharp])
    assert measure(sharp, smear=True)["focus"].min() > 50 > measure(blurred, smear=True)["focus"].max()
