"""The progress bar of long commands, and the times and sizes that they report."""

from typing import TYPE_CHECKING, Any

from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    import tqdm
else:
    tqdm = deferred("tqdm")


def progress_bar(description: str, *, total: float, unit: str) -> "tqdm.tqdm[Any]":
    """Return a bar with a time estimate on standard error. It stays silent unless that is a terminal."""
    return tqdm.tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)


def byte_size(size: int) -> str:
    return tqdm.tqdm.format_sizeof(size, "B")


def duration(seconds: float, *, tenths: bool = False) -> str:
    """Round a time to seconds, or to `tenths` of one, and a long one to minutes or hours."""
    if seconds < 100:
        return f"{seconds:.1f} s" if tenths else f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
