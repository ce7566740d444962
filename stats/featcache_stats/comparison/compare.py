"""The whole comparison, step by step."""

from pathlib import Path

import pandas as pd
from tqdm import tqdm

from featcache_stats.api import CompareOptions, ComparisonResult
from featcache_stats.comparison import estimates, figures, folder, forecasts, output, performance, verdict
from featcache_stats.comparison.analysis import Analysis, prepare
from featcache_stats.comparison.canvas import drawing
from featcache_stats.comparison.reference import SCORE, Reference
from featcache_stats.outcomes import Survival


def compare(options: CompareOptions) -> ComparisonResult:
    out = Path(options.out).expanduser()
    reference_folder = None if options.reference is None else Path(options.reference).expanduser()
    earlier = folder.earlier_files(out, reference_folder)
    analysis = prepare(options, Reference.read(reference_folder) if reference_folder else None)
    forecast = _judge_predictions(analysis)
    table = _test_rows(analysis)
    _draw(analysis, table, forecast)

    lines = table.to_dict("records")
    numbers = lines[analysis.rows.index(analysis.main)]
    finding = verdict.finding(analysis.main, numbers)
    if analysis.reference:
        finding += verdict.validation(analysis.main, analysis.tables["validation"].to_dict("records"))
    output.write(analysis, table, out, earlier, finding=finding, numbers=numbers)
    return ComparisonResult(
        out / folder.REPORT, finding, numbers["verdict"], analysis.cohort.outcome.metric_name, tuple(lines)
    )


def _test_rows(analysis: Analysis) -> pd.DataFrame:
    rows, options = analysis.rows, analysis.options
    in_turn = tqdm(rows, "Bootstrap", unit="row", delay=2, leave=False, disable=None)
    draws = [row.out_of_bag(draws=options.bootstrap, seed=options.seed) for row in in_turn]
    analysis.tables["sensitivity"] = estimates.sensitivity(rows)
    analysis.tables["coefficients"] = estimates.coefficients(rows)
    estimates.note_doubts(analysis.main, analysis.tables["coefficients"], analysis.notes)
    return estimates.comparison(rows, draws)


def _judge_predictions(analysis: Analysis) -> forecasts.Forecast | None:
    """Fill in the tables of predictions, and return those of the main row."""
    cohort, measurer, reference, notes = analysis.cohort, analysis.measurer, analysis.reference, analysis.notes
    if reference is None:
        made = [forecasts.forecast_within(analysis.main, measurer)]
    else:
        if not cohort.outcome.score_classes and reference.is_shifted(SCORE, cohort.everything()[SCORE][1]):
            notes.add("The scores lie far from the reference's; check that both come from one model.")
        applied = (forecasts.forecast_from(reference, row, measurer, notes) for row in analysis.rows)
        made = [each for each in applied if each]
    main = next((each for each in made if each.row is analysis.main), None)
    analysis.tables["validation" if reference else "predictions"] = forecasts.of_forecasts(made, measurer)
    analysis.tables["calibration"] = forecasts.calibration(main) if main else pd.DataFrame()
    analysis.tables["score"] = performance.of_score(cohort, analysis.threshold and analysis.threshold[0], measurer)
    analysis.tables["paired"] = performance.between_scores(cohort, measurer)
    return main


def _draw(analysis: Analysis, table: pd.DataFrame, forecast: forecasts.Forecast | None) -> None:
    outcome, clock, pictures = analysis.cohort.outcome, analysis.measurer.clock, analysis.pictures
    with drawing():
        pictures["forest"] = [figures.forest(table[1:], outcome.metric_name)] if len(table) > 1 else []
        pictures["forecast"] = list(figures.of_forecast(forecast)) if forecast else []
        pictures["forecast"] += figures.of_score(outcome, analysis.cohort.score)
        pictures["survival"] = []
        if isinstance(outcome, Survival):
            from featcache_stats.comparison.survival_curves import groupings, kaplan_meier  # imports lifelines

            drawn = [kaplan_meier(each, outcome, clock) for each in groupings(analysis.cohort, analysis.reference)]
            pictures["survival"] = [picture for picture, _ in drawn]
            analysis.tables["groups"] = pd.DataFrame(line for _, lines in drawn for line in lines)
