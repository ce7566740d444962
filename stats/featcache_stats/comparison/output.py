"""Writing a finished analysis: its record, figures, tables and report."""

from importlib.metadata import version
from pathlib import Path

import pandas as pd

from featcache_stats.clinical.tables import write_table
from featcache_stats.common.files import replacing
from featcache_stats.common.pages import TEMPLATES, write_page
from featcache_stats.comparison import describe, folder, forecasts, verdict
from featcache_stats.comparison.analysis import Analysis
from featcache_stats.comparison.reference import RECORD, Reference, Spread, digests
from featcache_stats.models.terms import is_numeric

LIBRARIES = ("lifelines", "statsmodels", "scikit-learn", "numpy", "numba")


def write(analysis: Analysis, table: pd.DataFrame, out: Path, earlier: list[Path], **context: object) -> None:
    """The record goes first and the report last, so that an interrupted command can be run again."""
    tables = {f"tables/{name}.csv": each for name, each in analysis.tables.items() if len(each.columns)}
    tables[folder.MAIN_TABLE] = table
    pictures = [each for section in analysis.pictures.values() for each in section]
    images = dict(zip(folder.figure_files(each.name for each in pictures), pictures, strict=True))
    files = [folder.REPORT, *tables, *images]
    record = _record(analysis, files).to_json()
    folder.require_free(out, files, earlier)
    for path in earlier:
        path.unlink(missing_ok=True)
    for name, content in {RECORD: record, **{name: each.svg for name, each in images.items()}}.items():
        with replacing(out / name) as partial:
            partial.write_bytes(content)
    for name, each in tables.items():
        write_table(out / name, each)
    cohort = analysis.cohort
    write_page(
        out / folder.REPORT,
        TEMPLATES / "report.html",
        title=verdict.question(analysis.main),
        analysis=analysis,
        comparison=table.to_dict("records"),
        tables={name: each.to_dict("records") for name, each in analysis.tables.items()},
        follow_up=describe.median_follow_up(cohort.outcome),
        largest_site=describe.largest_site(cohort),
        versions={name: version(name) for name in LIBRARIES},
        **context,
    )


def _record(analysis: Analysis, files: list[str]) -> Reference:
    cohort = analysis.cohort
    numeric = {key: values for key, (_, values) in cohort.everything().items() if is_numeric(values)}
    return Reference(
        format_version=1,
        files=tuple(files),
        outcome=cohort.outcome.options,
        predicts=cohort.outcome.description,
        classes=cohort.outcome.score_classes,
        time_unit=analysis.measurer.clock.unit,
        threshold=analysis.threshold and analysis.threshold[0],
        spreads={key: Spread.of(values) for key, values in numeric.items()},
        models={row.label: forecasts.final_models(row) for row in analysis.rows},
        patients=digests(cohort.outcome),
    )
