"""What an import or an export did."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted
from featcache_stats.common.results import Result

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = deferred("pandas")


@dataclass(frozen=True)
class Transfer(Result):
    """The slides of the set `features` that were written, were there already, or failed."""

    features: str
    written: int
    unchanged: int
    failures: dict[str, str]  # the cause for each slide

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each slide that failed."""
        return pd.DataFrame(list(self.failures.items()), columns=["slide_id", "cause"])


class Imported(Transfer):
    """The result of `import_features`."""

    def __str__(self) -> str:
        return (
            f"Imported {counted(self.written, 'slide')} into {self.features}; "
            f"{self.unchanged:,} unchanged, {len(self.failures):,} failed."
        )


class Exported(Transfer):
    """The result of `export`."""

    def __str__(self) -> str:
        return f"Exported {counted(self.written, 'slide')} of {self.features}; {len(self.failures):,} failed."
