import numpy as np
import pytest

from tests.encoders.helpers import embed


@pytest.mark.parametrize("side", [4, 224, 299, 1040])
def test_colors_are_the_means_of_a_grid_row_by_row(side):
    patches = np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)
    patches[1] = 255
    cuts = [slice(cell * side // 4, (cell + 1) * side // 4) for cell in range(4)]
    expected = np.hstack([patches[:, down, across].mean((1, 2)) for down in cuts for across in cuts])
    np.testing.assert_allclose(embed("colors", patches), expected, rtol=1e-6)
