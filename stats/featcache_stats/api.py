"""compare-clinical, and the options that every command with a clinical table shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, command, option

if TYPE_CHECKING:
    import pandas as pd

TimeUnit = Literal["days", "weeks", "months", "years"]
Verdict = Literal["adds", "qualified", "not shown"]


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


@dataclass(frozen=True, kw_only=True)
class CompareOptions(OutcomeOptions, TableOptions):
    scores: Sequence[Any] = option(
        "A run, a table with patient_id and score, or a column of the table; NAME=SCORES names it. "
        "The last is under test, and the others can be covariates.",
        metavar="SCORES",
        path=True,
    )
    covariates: Sequence[str] = option(
        "A set of columns that the score should add to, such as age+idh. The finding is about the largest set.",
        (),
        metavar="A+B",
    )
    out: Location = option(
        "The folder for the report; an earlier comparison in it is replaced.", metavar="DIR", path=True
    )
    reference: Location | None = option(
        "An earlier comparison, whose cut-offs and fitted models this external cohort uses.",
        None,
        metavar="DIR",
        path=True,
    )
    external: bool = option("The scores' models saw none of these patients, so the plain test is right.", False)
    direction: Literal["auto", "higher", "lower", "either"] = option(
        "Which scores should go with more risk or a higher outcome. auto is higher, or either for a score that was "
        "trained on another outcome.",
        "auto",
    )
    strata: Sequence[str] = option("A column whose levels each get a baseline of their own.", (), metavar="COL")
    site: str | None = option("The column of sites, where TCGA barcodes do not give them.", None, metavar="COL")
    horizon: Sequence[str] = option(
        "A time at which to judge survival predictions: in the time column's unit, or as 36m or 5y.", (), metavar="TIME"
    )
    time_unit: TimeUnit | None = option("The unit of the time column, where its name does not say.", None)
    threshold: float | None = option(
        "The score from which a patient is called positive. By default the share of positives in training, else 0.5.",
        None,
    )
    bootstrap: int = option("The number of bootstrap draws.", 10_000, metavar="N", ge=1, le=1_000_000)
    seed: int = option("The seed of the draws.", 0, ge=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scores:
            raise UsageError("--scores is required")
        if len(self.label) > 1:
            raise UsageError("a comparison has one outcome; give --label once")


@dataclass(frozen=True)
class ComparisonResult:
    report: Path
    finding: str
    verdict: Verdict
    metric: str
    rows: tuple[dict[str, Any], ...]  # of comparison.csv

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)


@command(CompareOptions)
def compare_clinical(options: CompareOptions) -> ComparisonResult:
    """Test whether a score adds to clinical variables, and write a report with its tables and figures.

    The outcome can be left out when a run or the reference supplies it.
    """
    from featcache_stats.comparison.compare import compare

    return compare(options)
