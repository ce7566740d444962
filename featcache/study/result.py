"""What a run of a study reports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from featcache_stats.common.results import Result, frame_of

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["up to date", "done", "would run", "failed", "skipped"]


@dataclass(frozen=True)
class StepReport:
    kind: str  # the command
    name: str
    status: Status
    reason: str  # why it was out of date, failed or was skipped


@dataclass(frozen=True)
class StudyResult(Result):
    """The result of `run`.

    Attributes
    ----------
    steps : tuple of StepReport
        Each step's command (`kind`), `name`, `status`, and the `reason` for that.
    page : Path or None
        The study's page, if it is up to date.
    """

    steps: tuple[StepReport, ...]
    page: Path | None

    @property
    def failed(self) -> bool:
        return any(step.status == "failed" for step in self.steps)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each step."""
        return frame_of(StepReport, self.steps)

    def __str__(self) -> str:
        lines = [
            f"{step.status:<10}  {step.kind} {step.name}{': ' if step.reason else ''}{step.reason}"
            for step in self.steps
        ]
        return "\n".join([*lines, "", f"Ranking: {self.page}"] if self.page else lines)
