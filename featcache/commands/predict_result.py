"""What predict returns, and how it prints."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.commands.mil_results import CohortResult
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted, examples
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = deferred("pandas")

MOST_PRINTED = 10  # patients, where a file has them all


@dataclass(frozen=True, kw_only=True)
class PredictResult(CohortResult):
    """The scores of a cache's patients, or of slides."""

    file: Path | None
    predicts: str
    packaged: bool  # then the model holds no patient, and cannot tell whether it has seen one
    external: int  # patients whom no model saw
    cross_validated: int  # patients of the run, scored only by the models that did not see them
    unknown: int  # patients who may be among the run's
    rows: tuple[dict[str, Any], ...]  # of the table
    heatmaps: tuple[Path, ...]
    failures: dict[str, str]  # the cause for each slide that could not be extracted

    @property
    def predictions(self) -> "pd.DataFrame":
        """The table of scores, indexed by patient."""
        return pd.DataFrame(self.rows).set_index("patient_id")

    def to_frame(self) -> "pd.DataFrame":
        """Return the `predictions`."""
        return self.predictions

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.file is None or len(self.rows) <= MOST_PRINTED:
            lines += [line for row in self.rows for line in _patient_lines(row)]
        elif unfamiliar := [row["patient_id"] for row in self.rows if row["unfamiliar"]]:
            patients = counted(len(unfamiliar), "patient")
            lines.append(f"  {patients} with features unlike the development cohort's: {examples(unfamiliar, 3)}")
        lines += map(spelled, self._exclusion_lines())
        if self.failures:
            lines.append(f"  {counted(len(self.failures), 'slide')} failed: {examples(self.failures, 3)}")
        if self.heatmaps:
            lines.append(f"  Heatmaps: {self.heatmaps[0] if len(self.heatmaps) == 1 else self.heatmaps[0].parent}")
        return "\n".join([*lines, f"  Scores: {self.file}"] if self.file else lines)

    def _headline(self) -> str:
        if self.packaged and self.unknown:
            return f"{self.predicts}: scored {counted(self.unknown, 'patient')}"
        scored = f"{self.predicts}: scored {counted(self.external, 'new patient')}"
        if self.cross_validated:
            scored += f", and {counted(self.cross_validated, 'patient')} of the run by the models that did not see them"
        if self.unknown:
            scored += f", and {counted(self.unknown, 'slide')} of unknown patients"
        return scored


def _patient_lines(row: Mapping[str, Any]) -> Iterator[str]:
    percentile = min(max(row["percentile"], 1), 99)
    line = f"  {row['patient_id']}: score {row['score']:.4g}, percentile {percentile:.0f}, group {row['group']}"
    if "positive" in row:
        line += f", {'positive' if row['positive'] else 'negative'} at the threshold of {row['cut_off']:.4g}"
    yield line
    for prefix in ("risk", "combined_"):
        if parts := [_value(name, value) for name, value in row.items() if name.startswith(prefix)]:
            yield "    " + ", ".join(parts)
    if row["unfamiliar"]:
        yield "    unfamiliar: these features lie outside the development cohort's, so do not trust the score"


def _value(name: str, value: float) -> str:
    is_share = name.removeprefix("combined_").startswith(("risk", "probability"))
    text = "unknown" if math.isnan(value) else f"{value:.1%}" if is_share else f"{value:.4g}"
    return f"{name.replace('combined_', 'combined ', 1)} {text}"
