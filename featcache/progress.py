"""The progress bar of long commands, and the times that they report."""

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, *, total: float, unit: str) -> "tqdm[Any]":
    """Return a bar with a time estimate on standard error. It stays silent unless that is a terminal."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)


def duration(seconds: float, *, tenths: bool = False) -> str:
    """Round a time to seconds, or to `tenths` of one, and a long one to minutes or hours."""
    if seconds < 100:
        return f"{seconds:.1f} s" if tenths else f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
