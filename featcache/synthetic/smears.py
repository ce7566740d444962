"""Drawing marrow smears in which a mutation shows in a minority of the sharp, cell-rich fields."""

import cv2
import numpy as np
from numpy.typing import NDArray

from featcache.synthetic.tissue import GLASS

Pixels = NDArray[np.uint8]

# The shares of a smear's fields. The rest are sharp and cell-rich, and a mutation shows in a share of those.
SPARSE = 0.25
BLURRED = 0.2
SIGNAL = 0.25
RIM = 2  # fields of glass on each side

_PLASMA = (226, 226, 232)
_RED_CELL = (205, 178, 208)
_CYTOPLASM = (165, 165, 218)
_NUCLEUS = (88, 58, 158)
_CELL_SPACING = 13  # microns
_FRACTION_BITS = 4  # OpenCV takes sub-pixel positions as fixed-point numbers


def draw_smear(
    columns: int, rows: int, *, field: int = 512, mpp: float = 0.5, seed: int = 0, mutated: bool = False
) -> tuple[Pixels, NDArray[np.bool_]]:
    """Return the RGB pixels of a smear with a rim of glass, and which of its (rows, columns) fields are good.

    Each field is `field` pixels wide, so patches of that size coincide with fields. A good field is
    sharp and cell-rich. In a `mutated` smear, half the nuclei of some good fields have a pale cup. Stain depth and cell
    size vary from smear to smear whatever the mutation, and a poor field may show cups in any smear.
    """
    rng = np.random.default_rng(seed)
    depth = rng.uniform(0.9, 1.1)
    size = rng.uniform(0.92, 1.08)
    kinds = rng.permutation(rows * columns).reshape(rows, columns) / (rows * columns)
    sparse = kinds < SPARSE
    good = kinds >= SPARSE + BLURRED
    cupped = np.where(good, mutated & (kinds >= 1 - SIGNAL * (1 - SPARSE - BLURRED)), rng.random(good.shape) < SIGNAL)
    pixels = np.full(((rows + 2 * RIM) * field, (columns + 2 * RIM) * field, 3), GLASS, np.uint8)
    for row, column in np.ndindex(rows, columns):
        share = 0.08 if sparse[row, column] else rng.uniform(0.55, 1)
        cells = _draw_field(rng, field, mpp, share, size, bool(cupped[row, column]))
        blur = rng.uniform(0.25, 0.45) if good[row, column] or sparse[row, column] else 2.0  # microns
        stained = 255 - depth * (255 - cv2.GaussianBlur(cells, (0, 0), blur / mpp))
        top = (row + RIM) * field
        left = (column + RIM) * field
        pixels[top : top + field, left : left + field] = stained
    return pixels, good


def _draw_field(rng: np.random.Generator, side: int, mpp: float, share: float, size: float, cupped: bool) -> Pixels:
    """Red cells, and a nucleated cell at `share` of the places of a jittered lattice."""
    pixels = np.full((side, side, 3), _PLASMA, np.uint8)

    def disc(centre: NDArray[np.float64], radius: float, colour: tuple[int, int, int]) -> None:
        x, y, reach = (round(microns / mpp * 2**_FRACTION_BITS) for microns in (*centre, radius))
        cv2.circle(pixels, (x, y), reach, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)

    steps = np.arange(-rng.uniform(0, _CELL_SPACING), side * mpp + _CELL_SPACING / 2, _CELL_SPACING)
    lattice = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    for centre in lattice + rng.uniform(0, _CELL_SPACING, lattice.shape):
        disc(centre, 3.5, _RED_CELL)
    for centre in (lattice + rng.uniform(-2, 2, lattice.shape))[rng.random(len(lattice)) < share]:
        radius = size * rng.uniform(3.8, 5)
        disc(centre, radius + 1.3, _CYTOPLASM)
        disc(centre, radius, _NUCLEUS)
        if cupped and rng.random() < 0.5:
            disc(centre + rng.uniform(-1.5, 1.5, 2), 0.3 * radius, _CYTOPLASM)
    return cv2.add(pixels, rng.integers(0, 14, (side, side, 1), np.uint8).repeat(3, axis=2)).astype(np.uint8)
