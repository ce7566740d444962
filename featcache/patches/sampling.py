"""The settings that decide which patches a slide has."""

from dataclasses import dataclass
from typing import Literal

# `stain` is any stained tissue, `smear` is Chiu et al.'s colour range, and `all` is the whole image.
TissueMethod = Literal["stain", "smear", "all"]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    mpp: float
    patch_size: int
    tissue: TissueMethod = "stain"
    min_tissue: float = 0.25
    max_pen: float = 0.1
