"""The settings that decide which patches a slide has."""

from dataclasses import dataclass
from typing import Literal

# `stain` is any stained tissue, `smear` is Chiu et al.'s colour range, and `all` is the whole image.
TissueMethod = Literal["stain", "smear", "all"]
SMEAR_HSV = (107, 12, 0), (136, 255, 255)  # in OpenCV's units: hue runs from 0 to 179


@dataclass(frozen=True, kw_only=True)
class Sampling:
    mpp: float
    patch_size: int
    tissue: TissueMethod = "stain"
    min_tissue: float = 0.25
    max_pen: float = 0.1
