"""What compare-clinical returns."""

from __future__ import annotations

from dataclasses import InitVar, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache_stats.common.deferred import deferred
from featcache_stats.common.results import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from featcache_stats.common import pages
    from featcache_stats.comparison.analysis import Comparison
    from featcache_stats.comparison.report import figures
else:
    pages = deferred("featcache_stats.common.pages")
    figures = deferred("featcache_stats.comparison.report.figures")


@dataclass(frozen=True)
class ComparisonResult(Result):
    """Whether a score adds to clinical variables, with the tables and figures of the report.

    Attributes
    ----------
    report : Path
        The page `report.html`.
    finding : str
        The result for the largest set of covariates, in words.
    verdict : {"adds", "qualified", "not shown"}
        The verdict on that set.
    p_value : float
        The test of added value for that set.
    covariates : tuple of str
        That set; empty if the score was judged alone.
    metric : str
        The name of the measure of performance, such as "C-index".
    rows : tuple of dict
        The rows of `comparison.csv`, which `table` gives as a DataFrame.
    manuscript : Path or None
        The folder of files for a journal, if `manuscript` asked for it.
    """

    report: Path
    finding: str
    verdict: str
    p_value: float
    covariates: tuple[str, ...]
    metric: str
    rows: tuple[dict[str, Any], ...]
    manuscript: Path | None
    comparison: InitVar[Comparison]  # not a field, so that the result as JSON stays small

    def __post_init__(self, comparison: Comparison) -> None:
        vars(self)["_comparison"] = comparison

    @classmethod
    def of(cls, comparison: Comparison, report: Path, manuscript: Path | None) -> ComparisonResult:
        main = comparison.main
        verdict = comparison.headline["verdict"]
        rows = tuple(comparison.table.to_dict("records"))
        metric = main.outcome.metric_name
        p_value = main.evidence.p_value
        return cls(report, comparison.finding, verdict, p_value, main.names, metric, rows, manuscript, comparison)

    @property
    def table(self) -> pd.DataFrame:
        """`comparison.csv`: a row for each set of covariates."""
        return vars(self)["_comparison"].table.copy()

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables in `tables/`, by name, such as "coefficients"."""
        return dict(vars(self)["_comparison"].tables)

    @property
    def notes(self) -> tuple[str, ...]:
        """The cautions that the report lists under the finding."""
        return tuple(vars(self)["_comparison"].notes)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures in `figures/`, by name, such as "forest"."""
        return figures.draw_all(vars(self)["_comparison"].named_charts)

    def to_frame(self) -> pd.DataFrame:
        """Return the headline columns of `table`."""
        return self.table[
            ["covariates", "n", "model_without", "model_with", "gain", "gain_low", "gain_high", "p_value", "verdict"]
        ]

    def __str__(self) -> str:
        lines = [["covariates", "n", f"{self.metric} without", "with the score", "gain [95% interval]", "p"]]
        for row in self.rows:
            values = [pages.decimal(row[name]) for name in ("model_without", "model_with")]
            gain = pages.interval(row, "gain", signed=True)
            lines.append([row["covariates"], str(row["n"]), *values, gain, pages.p_text(row["p_value"])])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        text = f"{table}\n\n{self.finding}".replace("−", "-")  # a hyphen pastes as a number, and every console has it
        return f"{text}\n\nReport: {self.report}" + (f"\nManuscript: {self.manuscript}" if self.manuscript else "")
