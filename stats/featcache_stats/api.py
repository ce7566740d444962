"""compare-clinical, and the options that every command with a clinical table shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, command, option
from featcache_stats.options import AnalysisOptions
from featcache_stats.options import OutcomeOptions as OutcomeOptions
from featcache_stats.options import TableOptions as TableOptions
from featcache_stats.options import TimeUnit as TimeUnit

if TYPE_CHECKING:
    import pandas as pd

METHOD_VERSION = 2  # rises when the same data would give another comparison

Verdict = Literal["adds", "qualified", "not shown"]


@dataclass(frozen=True, kw_only=True)
class CompareOptions(AnalysisOptions, OutcomeOptions, TableOptions):
    scores: Sequence[Any] = option(
        "A run, a table with patient_id and score, or a column of the table; NAME=SCORES names it. "
        "The last is under test, and the others can be covariates.",
        metavar="SCORES",
        path=True,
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


def check_columns(options: CompareOptions, score_names: Sequence[str]) -> None:
    """Refuse a wrong column or horizon before the scores, which will have these names, exist."""
    from featcache_stats.comparison import cohort

    cohort.check_columns(options, score_names)
