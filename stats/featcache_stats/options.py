"""The groups of options that say how to read a clinical table and its outcome, and how to analyse them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Options, option

TimeUnit = Literal["days", "weeks", "months", "years"]
Direction = Literal["auto", "higher", "lower", "either"]


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    table: Sequence[Any] = option(
        "A clinical table (CSV, TSV or Excel); several are joined on the patient.", (), metavar="TABLE", path=True
    )
    id: Sequence[str] = option("The patient column, where it has none of the usual names.", (), metavar="COL")
    where: Sequence[str] = option(
        "Pick rows: COL=A, COL=A,B, COL!=A, or COL<N with <, <=, > or >=.", (), metavar="RULE"
    )
    categorical: Sequence[str] = option(
        "A column of codes, such as grade, not to be read as numbers.", (), metavar="COL"
    )


@dataclass(frozen=True, kw_only=True)
class OutcomeOptions(Options):
    time: str | None = option("Survival: the column of times to the event or last contact.", None, metavar="COL")
    event: str | None = option("Survival: the column of statuses.", None, metavar="COL")
    follow_up: str | None = option("Survival: the column of times for patients without the event.", None, metavar="COL")
    event_value: str | None = option("Survival: the status that means the event, or A,B.", None, metavar="VALUE")
    censored_value: str | None = option(
        "Survival: the status that means censoring, or A,B, where it is no usual code. Any third status competes.",
        None,
        metavar="VALUE",
    )
    label: Sequence[str] = option("Classification: the column of classes.", (), metavar="COL")
    positive: str | None = option("Classification: the class to set against the others.", None, metavar="VALUE")
    target: str | None = option("Regression: the column of numbers.", None, metavar="COL")

    def __post_init__(self) -> None:
        if bool(self.time or self.event) + bool(self.label) + bool(self.target) > 1:
            raise UsageError("give one outcome: --time with --event, or --label, or --target")
        if bool(self.time) != bool(self.event):
            raise UsageError("a survival outcome needs both --time and --event")
        if (self.follow_up or self.event_value or self.censored_value) and not self.time:
            raise UsageError("--follow-up, --event-value and --censored-value go with --time and --event")
        if self.censored_value and not self.event_value:
            raise UsageError("--censored-value goes with --event-value")
        if self.positive and not self.label:
            raise UsageError("--positive goes with --label")

    @property
    def has_outcome(self) -> bool:
        return bool(self.time or self.label or self.target)


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options):
    covariates: Sequence[str] = option(
        "A set of columns that the score should add to, such as age+idh. The finding is about the largest set.",
        (),
        metavar="A+B",
    )
    external: bool = option("The scores' models saw none of these patients, so the plain test is right.", False)
    direction: Direction = option(
        "Which scores should go with more risk or a higher outcome. auto is higher, or either for a score that was "
        "trained on another outcome.",
        "auto",
    )
    strata: Sequence[str] = option("A column whose levels each get a baseline of their own.", (), metavar="COL")
    site: str | None = option("The column of sites, if barcodes or a usual name do not give them.", None, metavar="COL")
    horizon: Sequence[str] = option(
        "A time at which to judge survival predictions: in the time column's unit, or as 36m or 5y.", (), metavar="TIME"
    )
    time_unit: TimeUnit | None = option("The unit of the time column, where its name does not say.", None)
    threshold: float | None = option(
        "The score from which a patient is called positive. By default the share of positives in training, else 0.5.",
        None,
    )
    sensitivity: float | None = option(
        "Pick the threshold that reaches this sensitivity in these patients.", None, metavar="P", gt=0, le=1
    )
    specificity: float | None = option(
        "Pick the threshold that reaches this specificity in these patients.", None, metavar="P", gt=0, le=1
    )
    subgroup: Sequence[str] = option(
        "A column in each of whose levels the score is judged, with a test of whether they differ.", (), metavar="COL"
    )
    impute: int = option(
        "Impute missing covariates this many times, such as 20, and pool the results.", 0, metavar="N", ge=0, le=200
    )
    relabel: Sequence[Any] = option(
        "Words for the report: COL=TEXT, COL:LEVEL=TEXT, score=TEXT or outcome=TEXT (from Python, also a dict).",
        (),
        metavar="NAME=TEXT",
    )
    one_of_several: bool = option("Other scores were tried on these patients too, and the report should say so.", False)
    best_of: int | None = option(
        "This score was picked as the best of N on these patients, and the report should say so.",
        None,
        metavar="N",
        ge=2,
    )
    bootstrap: int = option("The number of bootstrap draws.", 10_000, metavar="N", ge=1, le=1_000_000)
    seed: int = option("The seed of the draws.", 0, ge=0)

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.threshold, self.sensitivity, self.specificity)) > 1:
            raise UsageError("give only one of --threshold, --sensitivity and --specificity")
        if self.impute == 1:
            raise UsageError("--impute needs at least 2 imputations to tell how uncertain they are; 20 is usual")
