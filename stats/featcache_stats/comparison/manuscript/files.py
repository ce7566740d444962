"""The files of a comparison's folder `manuscript`."""

import logging
from collections.abc import Mapping
from pathlib import Path

from featcache_stats.common.errors import examples
from featcache_stats.common.options import Location
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.charts import Chart
from featcache_stats.comparison.manuscript import cohorts, latex
from featcache_stats.comparison.manuscript.checklists import checklists
from featcache_stats.comparison.manuscript.document import Block, Grid, Paragraph
from featcache_stats.comparison.manuscript.methods_text import methods_text
from featcache_stats.comparison.manuscript.pictures import pictures
from featcache_stats.comparison.manuscript.tables import make_tables
from featcache_stats.comparison.manuscript.word import to_word
from featcache_stats.comparison.report.figures import draw_all
from featcache_stats.comparison.report.folder import MANUSCRIPT

log = logging.getLogger(__name__)

FLOW = "flow-diagram"
MOST_FIGURES = 16


def make_files(comparison: Comparison, reference: Location | None) -> dict[str, bytes]:
    """Give the contents of each file, by its path within the comparison's folder. Nothing is written."""
    described = cohorts.described(comparison, None if reference is None else Path(reference))
    charts = {FLOW: cohorts.flow_chart(described, comparison.main), **_chosen(comparison)}
    tables = make_tables(comparison, described)
    places = _places(comparison, tables, has_both=len(described) > 1)
    documents: dict[str, tuple[str, list[Block]]] = {
        "tables": ("Tables", list(tables.values())),
        "methods": ("Methods", methods_text(comparison, described)),
        "legends": ("Figure legends", [Paragraph(chart.caption, f"{name}.pdf") for name, chart in charts.items()]),
        "checklists": ("Reporting checklists", checklists(places, is_external=reference is not None)),
    }
    files = pictures(draw_all(charts))
    unusual = set()
    for name, (title, blocks) in documents.items():
        source = latex.to_latex(title, blocks)
        unusual |= latex.beyond_pdflatex(source)
        files |= {f"{name}.docx": to_word(title, blocks), f"{name}.tex": source.encode()}
    if unusual:
        log.warning("For %s, compile the .tex files with LuaLaTeX and a font that has them", examples(sorted(unusual)))
    return {f"{MANUSCRIPT}/{name}": content for name, content in files.items()}


def _chosen(comparison: Comparison) -> dict[str, Chart]:
    """The report's charts, those most often printed first, for as many as there is time."""
    charts = comparison.charts
    last = "".join(f" at {label}" for label in list(comparison.evaluator.axis.horizons)[-1:])
    predictions = [chart for chart in charts["predictions"] if chart.name.endswith(last)]
    first = [*charts["survival"][:1], *charts["ratios"], *charts["forest"], *predictions, *charts["subgroups"]]
    ordered = list(dict.fromkeys([*first, *charts["survival"], *charts["predictions"]]))
    names = {chart: name for name, chart in comparison.named_charts.items()}
    return {names[chart]: chart for chart in ordered[: MOST_FIGURES - 1]}


def _places(comparison: Comparison, tables: Mapping[str, Grid], *, has_both: bool) -> dict[str, str]:
    cohort = comparison.cohort
    places = {name: grid.caption.partition(".")[0] for name, grid in tables.items()}
    places |= {"flow": "Flow diagram", "outcome": "Methods, Patients and outcome"}
    places["statistics"] = "Methods, Statistical analysis"
    where_they_apply = {
        "features": cohort.training and "Methods, Slides and features",
        "model": cohort.training and "Methods, The score",
        "sites": cohort.sites is not None and places["checks"],
        "site_methods": cohort.sites is not None and places["statistics"],
        "external": cohort.reference and places["statistics"],
        "refitted": cohort.reference and places["effects"],
        "both": has_both and places["patients"],
        "adjusted": comparison.main.names and places["effects"],
        "curves": comparison.charts["survival"] and "the score’s curves",
        "hazards": "proportional_hazards" in comparison.tables and "tables/proportional_hazards.csv",
    }
    return places | {key: str(place) for key, place in where_they_apply.items() if place}
