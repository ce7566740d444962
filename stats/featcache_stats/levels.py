"""The order of a variable's categories."""

import pandas as pd

from featcache_stats.clinical.cells import number


def sorted_levels(values: pd.Series) -> list[str]:
    """Categories in the order of their numbers, then of the alphabet."""

    def key(level: str) -> tuple[bool, float, str]:
        value = number(level, ".")
        return value is None, value or 0, level.lower()

    return sorted(values.dropna().unique(), key=key)
