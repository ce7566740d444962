"""Writing a finished comparison: its record, figures, tables and report."""

import base64
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from featcache_stats.clinical.tables import write_table
from featcache_stats.common.pages import TEMPLATES, write_page
from featcache_stats.comparison import describe
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.reference import RECORD
from featcache_stats.comparison.report import folder
from featcache_stats.comparison.report.canvas import to_svg
from featcache_stats.comparison.report.figures import draw_all
from featcache_stats.comparison.report.folder import COMPARISON, MAIN_TABLE, REPORT

LIBRARIES = ("numpy", "scipy", "numba")


def write_report(comparison: Comparison, out: Path) -> Path:
    """The record goes first and the report last, so that an interrupted command can be run again."""
    assert comparison.record is not None
    svgs = {name: to_svg(figure) for name, figure in draw_all(comparison.named_charts).items()}
    images = {f"figures/{name}.svg": svg for name, svg in svgs.items()}
    tables = {f"tables/{name}.csv": table for name, table in comparison.tables.items()} | {MAIN_TABLE: comparison.table}
    files = (REPORT, *tables, *images)
    folder.check(out, (RECORD, *files))
    folder.clear(out)
    for name, content in {RECORD: replace(comparison.record, files=files).to_json(), **images}.items():
        with COMPARISON.writing(out / name, root=out) as partial:
            partial.write_bytes(content)
    for name, table in tables.items():
        with COMPARISON.writing(out / name, root=out) as partial:
            write_table(partial, table)
    with COMPARISON.writing(out / REPORT, root=out) as partial:
        write_page(partial, TEMPLATES / "report.html", **_context(comparison, svgs))
    return out / REPORT


def _context(comparison: Comparison, svgs: dict[str, bytes]) -> dict[str, Any]:
    return {
        "title": comparison.question,
        "comparison": comparison,
        "rows": comparison.table.to_dict("records"),
        "tables": {name: table.to_dict("records") for name, table in comparison.tables.items()},
        "addresses": {
            chart: "data:image/svg+xml;base64," + base64.b64encode(svgs[name]).decode()
            for name, chart in comparison.named_charts.items()
        },
        "largest_site": describe.largest_site(comparison.cohort),
        "versions": {name: version(name) for name in LIBRARIES},
    }
