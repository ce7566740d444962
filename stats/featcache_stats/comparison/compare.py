"""The whole comparison, step by step."""

from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from featcache_stats.api import CompareOptions, ComparisonResult
from featcache_stats.comparison import describe, estimates, figures, folder, performance, verdict
from featcache_stats.comparison.canvas import Picture, drawing
from featcache_stats.comparison.cohort import Cohort, assemble
from featcache_stats.comparison.horizons import read_clock, within_follow_up
from featcache_stats.comparison.measures import Measurer
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.reference import RECORD, SCORE, Reference, Spread, digests
from featcache_stats.comparison.rows import Row, main_row
from featcache_stats.files import replacing
from featcache_stats.models.terms import is_numeric
from featcache_stats.outcomes import Survival
from featcache_stats.pages import TEMPLATES, write_page
from featcache_stats.tables import write_table

MEASURE_DRAWS = 2000  # at most, for predictions that are not refitted
LIBRARIES = ("lifelines", "statsmodels", "scikit-learn", "numpy", "numba")


@dataclass(eq=False)
class Analysis:
    """What is compared and how, and the tables and figures made so far."""

    options: CompareOptions
    reference: Reference | None
    cohort: Cohort
    rows: list[Row]
    measurer: Measurer
    threshold: tuple[float, str] | None
    notes: Notes
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pictures: dict[str, list[Picture]] = field(default_factory=dict)

    @property
    def main(self) -> Row:
        return main_row(self.rows)


def compare(options: CompareOptions) -> ComparisonResult:
    out = Path(options.out).expanduser()
    reference_folder = None if options.reference is None else Path(options.reference).expanduser()
    earlier = folder.earlier_files(out, reference_folder)
    analysis = _prepare(options, Reference.read(reference_folder) if reference_folder else None)
    forecast = _judge_predictions(analysis)
    table = _test_rows(analysis)
    _draw(analysis, table, forecast)

    lines = table.to_dict("records")
    numbers = lines[analysis.rows.index(analysis.main)]
    finding = verdict.finding(analysis.main, numbers)
    if analysis.reference:
        finding += verdict.validation(analysis.main, analysis.tables["validation"].to_dict("records"))
    _write(analysis, table, out, earlier, finding=finding, numbers=numbers)
    return ComparisonResult(
        out / folder.REPORT, finding, numbers["verdict"], analysis.cohort.outcome.metric_name, tuple(lines)
    )


def _prepare(options: CompareOptions, reference: Reference | None) -> Analysis:
    notes = Notes()
    cohort = assemble(options, reference, notes)
    rows = [Row(cohort, names) for names in cohort.sets]
    clock = within_follow_up(read_clock(options, cohort.outcome), main_row(rows).outcome, notes)
    measurer = Measurer(clock, min(options.bootstrap, MEASURE_DRAWS), options.seed)
    threshold = performance.threshold_of(cohort, options.threshold, reference)
    analysis = Analysis(options, reference, cohort, rows, measurer, threshold, notes)
    analysis.tables["exclusions"] = describe.exclusions(cohort, rows)
    analysis.tables["cohort"] = describe.characteristics(cohort, clock)
    return analysis


def _test_rows(analysis: Analysis) -> pd.DataFrame:
    rows, options = analysis.rows, analysis.options
    draws = [row.out_of_bag(draws=options.bootstrap, seed=options.seed) for row in rows]
    analysis.tables["sensitivity"] = estimates.sensitivity(rows)
    analysis.tables["coefficients"] = estimates.coefficients(rows)
    estimates.note_doubts(analysis.main, analysis.tables["coefficients"], analysis.notes)
    return estimates.comparison(rows, draws)


def _judge_predictions(analysis: Analysis) -> performance.Forecast | None:
    """Fill in the tables of predictions, and return those of the main row."""
    cohort, measurer, reference, notes = analysis.cohort, analysis.measurer, analysis.reference, analysis.notes
    if reference is None:
        forecasts = [performance.forecast_within(analysis.main, measurer)]
    else:
        if not cohort.outcome.score_classes and reference.is_shifted(SCORE, cohort.everything()[SCORE][1]):
            notes.add("The scores lie far from the reference's; check that both come from one model.")
        horizons = measurer.clock.times_in(reference.time_unit, notes)
        applied = (performance.forecast_from(reference, row, horizons, notes) for row in analysis.rows)
        forecasts = [each for each in applied if each]
    main = next((each for each in forecasts if each.row is analysis.main), None)
    analysis.tables["validation" if reference else "predictions"] = performance.of_forecasts(forecasts, measurer)
    analysis.tables["calibration"] = performance.calibration(main, measurer) if main else pd.DataFrame()
    analysis.tables["score"] = performance.of_score(cohort, analysis.threshold and analysis.threshold[0], measurer)
    analysis.tables["paired"] = performance.between_scores(cohort, measurer)
    return main


def _draw(analysis: Analysis, table: pd.DataFrame, forecast: performance.Forecast | None) -> None:
    outcome, clock, pictures = analysis.cohort.outcome, analysis.measurer.clock, analysis.pictures
    with drawing():
        pictures["forest"] = [figures.forest(table[1:], outcome.metric_name)] if len(table) > 1 else []
        pictures["forecast"] = list(figures.of_forecast(forecast, clock.moments(forecast.outcome))) if forecast else []
        pictures["survival"] = []
        if isinstance(outcome, Survival):
            from featcache_stats.comparison.survival_curves import groupings, kaplan_meier  # imports lifelines

            drawn = [kaplan_meier(each, outcome, clock) for each in groupings(analysis.cohort, analysis.reference)]
            pictures["survival"] = [picture for picture, _ in drawn]
            analysis.tables["groups"] = pd.DataFrame(line for _, lines in drawn for line in lines)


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
        models={row.label: performance.final_models(row) for row in analysis.rows},
        patients=digests(cohort.outcome),
    )


def _write(analysis: Analysis, table: pd.DataFrame, out: Path, earlier: list[Path], **context: object) -> None:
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
