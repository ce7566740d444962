"""Writing a finished comparison: its record, figures, tables and report."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from featcache_stats.clinical.tables import write_table
from featcache_stats.common.pages import TEMPLATES, write_page
from featcache_stats.comparison import describe, wording
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.bibliography import Bibliography
from featcache_stats.comparison.digits import estimate, short
from featcache_stats.comparison.methods import outcome_definition, statistical_methods
from featcache_stats.comparison.reference import RECORD
from featcache_stats.comparison.report import folder
from featcache_stats.comparison.report.canvas import svg_address, to_svg
from featcache_stats.comparison.report.figures import draw_all
from featcache_stats.comparison.report.folder import COMPARISON, MAIN_TABLE, REPORT
from featcache_stats.comparison.risk_groups import group_labels
from featcache_stats.comparison.verdict_words import VERDICTS


def write_report(comparison: Comparison, out: Path, further: Mapping[str, bytes]) -> Path:
    """The record goes first and the report last, so that an interrupted command can be run again.

    `further` holds other files of the comparison, by their paths within `out`.
    """
    assert comparison.record is not None
    svgs = {name: to_svg(figure) for name, figure in draw_all(comparison.named_charts).items()}
    images = {f"figures/{name}.svg": svg for name, svg in svgs.items()}
    tables = {f"tables/{name}.csv": table for name, table in comparison.tables.items()} | {MAIN_TABLE: comparison.table}
    files = (REPORT, *tables, *images, *further)
    folder.check(out, (RECORD, *files))
    folder.clear(out)
    for name, content in {RECORD: replace(comparison.record, files=files).to_json(), **images, **further}.items():
        with COMPARISON.writing(out / name, root=out) as path:
            path.write_bytes(content)
    for name, table in tables.items():
        with COMPARISON.writing(out / name, root=out) as path:
            write_table(path, table)
    with COMPARISON.writing(out / REPORT, root=out) as path:
        write_page(path, TEMPLATES / "report.html", **_context(comparison, svgs))
    return out / REPORT


def _context(comparison: Comparison, svgs: dict[str, bytes]) -> dict[str, Any]:
    cohort = comparison.cohort
    papers = Bibliography()
    methods = statistical_methods(comparison, papers)
    return {
        "title": comparison.question,
        "comparison": comparison,
        "rows": comparison.table.to_dict("records"),
        "tables": {name: table.to_dict("records") for name, table in comparison.tables.items()},
        "addresses": {chart: svg_address(svgs[name]) for name, chart in comparison.named_charts.items()},
        "largest_site": describe.largest_site(comparison.cohort),
        "methods": [f"{outcome_definition(comparison)} {methods[0]}", *methods[1:]],
        "papers": papers.entries,
        "set_labels": {row.label: cohort.labels.joined(row.names) for row in comparison.rows},
        "model_labels": comparison.forecast.labels() if comparison.forecast else {},
        "group_labels": group_labels(cohort),
        "verdicts": VERDICTS,
        "term_label": partial(wording.term_label, cohort),
        "variable_label": partial(wording.variable_label, cohort),
        "level_label": partial(wording.level_label, cohort),
        "group_label": partial(wording.group_label, cohort),
        "reason_label": partial(wording.reason_label, cohort),
        "estimate": estimate,
        "short": short,
    }
