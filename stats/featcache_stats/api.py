"""The command compare-clinical: its options, and the call."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, command, option
from featcache_stats.comparison.result import ComparisonResult as ComparisonResult
from featcache_stats.options import AnalysisOptions, OutcomeOptions, TableOptions

if TYPE_CHECKING:
    from featcache_stats import scores
    from featcache_stats.clinical import patients
    from featcache_stats.comparison import analysis, cohort, reference
    from featcache_stats.comparison.manuscript import files as manuscript
    from featcache_stats.comparison.report import folder, writing
else:
    scores = deferred("featcache_stats.scores")
    patients = deferred("featcache_stats.clinical.patients")
    analysis = deferred("featcache_stats.comparison.analysis")
    cohort = deferred("featcache_stats.comparison.cohort")
    reference = deferred("featcache_stats.comparison.reference")
    manuscript = deferred("featcache_stats.comparison.manuscript.files")
    folder = deferred("featcache_stats.comparison.report.folder")
    writing = deferred("featcache_stats.comparison.report.writing")

METHOD_VERSION = 2  # rises when the same data would give another comparison

T = TypeVar("T", bound=Options)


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
    manuscript: bool = option(
        "Also write manuscript/: figures as PDF and PNG, and tables, Methods and checklists as Word and LaTeX.", False
    )

    def __post_init__(self) -> None:
        AnalysisOptions.__post_init__(self)
        OutcomeOptions.__post_init__(self)
        if not self.scores:
            raise UsageError("--scores is required")
        if len(self.label) > 1:
            raise UsageError("a comparison has one outcome; give --label once")


@command(CompareOptions)
def compare_clinical(options: CompareOptions) -> ComparisonResult:
    """Test whether a score adds to clinical variables, and write a report with its tables and figures.

    The outcome can be left out when a run or the reference supplies it.

    Returns
    -------
    ComparisonResult
        The finding and verdict, with `tables` as DataFrames and `figures` as matplotlib figures.

    Examples
    --------
    >>> import featcache
    >>> import numpy as np
    >>> import pandas as pd
    >>> age, score, noise = np.random.default_rng(0).normal(size=(3, 200))
    >>> table = pd.DataFrame({"patient_id": range(200), "age": age, "score": score, "size": age + score + noise})
    >>> result = featcache.compare_clinical(
    ...     table=table, target="size", scores="score", covariates="age", bootstrap=200, out="comparison"
    ... )
    >>> result.verdict
    'adds'
    >>> result.tables["sensitivity"].analysis.tolist()
    ['splines', 'joint']
    """
    out = Path(options.out)
    development = None
    if options.reference is not None:
        if out.resolve() == Path(options.reference).resolve():
            raise UsageError("--out is the --reference itself; give the external cohort's comparison another folder")
        development = reference.Reference.read(Path(options.reference))
    folder.check(out)
    table = patients.read_patients(options)
    given = scores.read_named_scores(options.scores, table, options.id)
    comparison = analysis.analyse(
        table, given, _part(OutcomeOptions, options), _part(AnalysisOptions, options), development
    )
    for_journal = manuscript.make_files(comparison, options.reference) if options.manuscript else {}
    report = writing.write_report(comparison, out, for_journal)
    return ComparisonResult.of(comparison, report, out / folder.MANUSCRIPT if options.manuscript else None)


def check_columns(options: CompareOptions, score_names: Sequence[str]) -> None:
    """Refuse a wrong column or horizon before the scores, which will have these names, exist."""
    table = patients.read_patients(options)
    cohort.check_columns(table, score_names, _part(OutcomeOptions, options), _part(AnalysisOptions, options))


def _part(group: type[T], options: CompareOptions) -> T:
    return group(**{field.name: getattr(options, field.name) for field in fields(group)})
