"""The options that every command with a clinical table shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from featcache_stats.errors import UsageError
from featcache_stats.options import Options, option


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    table: Sequence[Any] = option(
        "A clinical table (CSV, TSV or Excel); several are joined on the patient.", (), metavar="TABLE", path=True
    )
    id: Sequence[str] = option("The patient column, where it has none of the usual names.", (), metavar="COL")
    where: Sequence[str] = option("Pick rows: COL=VALUE, COL=A,B or COL!=A.", (), metavar="RULE")
    categorical: Sequence[str] = option(
        "A column of codes, such as grade, not to be read as numbers.", (), metavar="COL"
    )


@dataclass(frozen=True, kw_only=True)
class OutcomeOptions(Options):
    time: str | None = option("Survival: the column of times to the event or last contact.", None, metavar="COL")
    event: str | None = option("Survival: the column of statuses.", None, metavar="COL")
    follow_up: str | None = option("Survival: the column of times for patients without the event.", None, metavar="COL")
    event_value: str | None = option("Survival: the status that means the event, or A,B.", None, metavar="VALUE")
    label: Sequence[str] = option("Classification: the column of classes.", (), metavar="COL")
    positive: str | None = option("Classification: the class to set against the others.", None, metavar="VALUE")
    target: str | None = option("Regression: the column of numbers.", None, metavar="COL")

    def __post_init__(self) -> None:
        if bool(self.time or self.event) + bool(self.label) + bool(self.target) > 1:
            raise UsageError("give one outcome: --time with --event, or --label, or --target")
        if bool(self.time) != bool(self.event):
            raise UsageError("a survival outcome needs both --time and --event")
        if (self.follow_up or self.event_value) and not self.time:
            raise UsageError("--follow-up and --event-value go with --time and --event")
        if self.positive and not self.label:
            raise UsageError("--positive goes with --label")

    @property
    def has_outcome(self) -> bool:
        return bool(self.time or self.label or self.target)
