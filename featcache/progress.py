"""The progress bar of long commands."""

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, *, total: float, unit: str) -> "tqdm[Any]":
    """Return a bar with a time estimate on standard error. It stays silent unless that is a terminal."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)
