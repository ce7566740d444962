"""A slide's physical scale, in microns for each level-0 pixel."""

import math

from featcache_stats.common.errors import SlideError

# Outside this range a figure is a default of the software that wrote the file, such as 72 dpi.
PLAUSIBLE_MPP = (0.02, 40.0)
MAX_ANISOTROPY = 1.02
_ADVICE = "state it with --slide-mpp, or in a manifest's mpp column"


def is_plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def own_mpp(spacing: tuple[float, float] | None) -> float | None:
    """Return the scale that a file claims, if it can be believed."""
    return spacing[0] if spacing and all(map(is_plausible, spacing)) else None


def choose_mpp(*, listed: float | None, own: float | None, fallback: float | None) -> float | None:
    """A manifest's figure corrects the file's own, and `--slide-mpp` only stands in for a missing one."""
    return listed or own or fallback


def slide_mpp(spacing: tuple[float, float] | None, *, listed: float | None, fallback: float | None) -> float:
    """Return the scale to use, or say why there is none."""
    own = own_mpp(spacing)
    if spacing and own and not listed and not math.isclose(*spacing, rel_tol=MAX_ANISOTROPY - 1):
        raise SlideError(
            f"its pixels are not square ({spacing[0]:.4g} × {spacing[1]:.4g} µm); resample it, "
            "or correct the figure in a manifest's mpp column"
        )
    if mpp := choose_mpp(listed=listed, own=own, fallback=fallback):
        return mpp
    if spacing:
        raise SlideError(f"its scale of {spacing[0]:.4g} µm/px cannot be a scanner's; {_ADVICE}")
    raise SlideError(f"it has no scale (µm/px); {_ADVICE}")
