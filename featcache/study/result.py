"""What a run of a study reports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from featcache_stats.common.results import Result, frame_of

if TYPE_CHECKING:
    import pandas as pd

NEW = "it has not been made"
Status = Literal["up to date", "done", "would run", "failed", "skipped"]


@dataclass(frozen=True)
class StepReport:
    kind: str  # the command
    name: str
    status: Status
    reason: str  # why it was out of date, failed or was skipped
    summary: str = ""  # what it found

    def __str__(self) -> str:
        reason = "" if self.status == "done" and self.reason == NEW else self.reason
        text = f"{self.summary} ({reason})" if self.summary and reason else self.summary or reason
        return f"{self.status:<10}  {self.kind} {self.name}{': ' if text else ''}{text}".replace("−", "-")


@dataclass(frozen=True)
class StudyResult(Result):
    """The result of `run`.

    Attributes
    ----------
    steps : tuple of StepReport
        Each step's command (`kind`), `name`, `status`, the `reason` for that, and a `summary` of what it found.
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
        lines = list(map(str, self.steps))
        return "\n".join([*lines, "", f"Ranking: {self.page}"] if self.page else lines)
