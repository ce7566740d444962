"""Numbers with as many digits as a reader can use."""

import math
from typing import Any

from featcache_stats.common.pages import interval
from featcache_stats.resampling import Interval


def short(value: float) -> str:
    """Three significant digits, and no exponent for a large number."""
    return (f"{value:,.0f}" if 99.95 <= abs(value) < 1e9 else f"{value:z.3g}").replace("-", "−")


def like(value: float, scale: float) -> str:
    """As `short`, but with no more decimals than three significant digits of `scale` need, or else three."""
    return short(round(value, max(3, 2 - math.floor(math.log10(scale)))))


def told_apart(low: float, high: float) -> tuple[str, str]:
    """As `short`, with more digits where two different values would read alike."""
    texts = short(low), short(high)
    for digits in range(4, 13):
        if low == high or texts[0] != texts[1]:
            break
        texts = f"{low:z,.{digits}g}".replace("-", "−"), f"{high:z,.{digits}g}".replace("-", "−")
    return texts


def estimate(row: Any, name: str, digits: int = 3, *, signed: bool = False) -> str:
    """As `interval`, with fewer decimals for large numbers, and more where all three would read as zero."""
    value = abs(row[name])
    largest = max(value, abs(row[f"{name}_low"]), abs(row[f"{name}_high"]))
    if value >= 10:
        digits = 0 if value >= 100 else 1
    elif 0 < largest < 10.0 ** (1 - digits):
        digits = min(6, 1 - math.floor(math.log10(largest)))
    return interval(row, name, digits, signed=signed).removesuffix(" [–, –]")


def bracketed(value: Interval, digits: int = 3, *, signed: bool = False) -> str:
    return estimate(value.columns("value"), "value", digits, signed=signed)
