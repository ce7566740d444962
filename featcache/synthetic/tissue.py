"""Drawing H&E-like tissue. Everything is laid out in microns, so one seed gives the same tissue at any scale."""

import cv2
import numpy as np
from numpy.typing import NDArray

GLASS = (243, 243, 243)
_PALE_EOSIN = np.array([240, 200, 222])
_DEEP_EOSIN = np.array([212, 118, 172])
_HAEMATOXYLIN = np.array([82, 48, 134])
_FRACTION_BITS = 4  # OpenCV takes sub-pixel positions as fixed-point numbers


def draw_tissue(
    width: int, height: int, *, mpp: float = 0.5, seed: int = 0, nuclei: float = 1500, fill: float = 0.6
) -> NDArray[np.uint8]:
    """Return (height, width, 3) RGB pixels of one piece of tissue on glass.

    `nuclei` is their number in a square millimetre: 500 looks like stroma and 6,000 like a dense tumour. `fill` is
    about the share of the image that is tissue; 1 leaves no glass, and 0 only glass.
    """
    rng = np.random.default_rng(seed)
    microns = np.array([width, height]) * mpp
    pixels = _stroma(rng, microns, (width, height))
    _add_nuclei(pixels, rng, microns, mpp, nuclei)
    if fill >= 1:
        return pixels
    glass = np.empty_like(pixels)
    cv2.rectangle(glass, (0, 0), (width, height), GLASS, cv2.FILLED)
    return np.asarray(cv2.copyTo(pixels, _outline(seed, width, height, fill), glass), np.uint8)


def _stroma(rng: np.random.Generator, microns: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.uint8]:
    def noise(grain: float) -> cv2.typing.MatLike:
        columns, rows = np.maximum(2, np.round(microns / grain)).astype(int)
        return cv2.resize(rng.integers(0, 256, (rows, columns), np.uint8), size, interpolation=cv2.INTER_LINEAR)

    depth = cv2.addWeighted(noise(60), 0.4, noise(3), 0.6, 0)
    palette = np.linspace(_PALE_EOSIN, _DEEP_EOSIN, 256).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(depth, palette[:, None]), np.uint8)


def _add_nuclei(
    pixels: NDArray[np.uint8], rng: np.random.Generator, microns: NDArray[np.float64], mpp: float, density: float
) -> None:
    count = round(density * np.prod(np.round(microns, -1)) / 1e6)
    unit = 2**_FRACTION_BITS
    centres = ((rng.uniform(0, microns, (count, 2)) / mpp - 0.5) * unit).astype(int).tolist()
    radii = (rng.uniform((3, 2.2), (5, 3.5), (count, 2)) / mpp * unit).astype(int).tolist()
    angles = rng.uniform(0, 180, count).tolist()
    colours = (_HAEMATOXYLIN + rng.uniform(-25, 25, (count, 1))).tolist()
    for centre, axes, angle, colour in zip(centres, radii, angles, colours, strict=True):
        cv2.ellipse(pixels, centre, axes, angle, 0, 360, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)


def _outline(seed: int, width: int, height: int, fill: float) -> NDArray[np.uint8]:
    """A lobed blob around the centre, as a mask."""
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
    lobes = sum(0.12 / order * np.cos(order * angles + phase) for order, phase in enumerate(phases, 2))
    radius = np.sqrt(fill / np.pi) * (1 + lobes)
    points = (0.5 + radius * np.stack([np.cos(angles), np.sin(angles)])).T * (width, height)
    mask = np.zeros((height, width), np.uint8)
    if fill > 0:
        cv2.fillPoly(mask, [points.astype(np.int32)], (255,))
    return mask
