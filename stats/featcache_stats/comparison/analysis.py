"""A whole comparison as data. Nothing here draws or writes.

To add an analysis, put its table in `tables` (it becomes `tables/NAME.csv`) and its charts in `charts` under the name
of a section, and show them in a template of `templates/report/`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from tqdm import tqdm

from featcache_stats.analyses.patient_risks import patient_risks
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.comparison import (
    curves,
    describe,
    effects,
    estimates,
    forecasts,
    imputed,
    performance,
    risk_groups,
    thresholds,
    validation,
)
from featcache_stats.comparison.charts import Chart, by_file_name
from featcache_stats.comparison.cohort import Cohort, assemble
from featcache_stats.comparison.finding import finding, question
from featcache_stats.comparison.forecasts import Forecast
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.nested import NestedModels, main_row
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.reference import FORMAT_VERSION, Reference, Spread, digests
from featcache_stats.comparison.thresholds import Threshold
from featcache_stats.comparison.verdict import Gain
from featcache_stats.models.terms import is_numeric
from featcache_stats.options import AnalysisOptions, OutcomeOptions
from featcache_stats.resampling import Interval
from featcache_stats.scores import Scores

MEASURE_DRAWS = 2000  # at most, for predictions that are not refitted


@dataclass(eq=False)
class Comparison:
    """What is compared and how, which `prepare` gives, and the results, which `analyse` fills in."""

    settings: AnalysisOptions
    cohort: Cohort
    rows: list[NestedModels]
    evaluator: Evaluator
    threshold: Threshold | None
    notes: Notes
    table: pd.DataFrame = field(default_factory=pd.DataFrame)  # comparison.csv
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    charts: dict[str, list[Chart]] = field(default_factory=dict)  # by the report's section
    forecast: Forecast | None = None  # of the main row
    finding: str = ""
    record: Reference | None = None  # what a later, external cohort needs

    @property
    def main(self) -> NestedModels:
        return main_row(self.rows)

    @property
    def headline(self) -> dict[str, Any]:
        """The main row of `table`."""
        return self.table.to_dict("records")[self.rows.index(self.main)]

    @property
    def question(self) -> str:
        return question(self.main)

    @property
    def effect_name(self) -> str:
        return effects.effect_name(self.main)

    @property
    def named_charts(self) -> dict[str, Chart]:
        return by_file_name(chart for section in self.charts.values() for chart in section)


def prepare(
    table: PatientTable,
    given: Sequence[Scores],
    coding: OutcomeOptions,
    settings: AnalysisOptions,
    reference: Reference | None = None,
) -> Comparison:
    """Gather the patients and check everything, before any slow work. The last of the `given` scores is under test."""
    notes = Notes()
    if reference:
        settings = validation.inherited(settings, reference, table, notes)
    cohort = assemble(table, given, coding, settings, reference, notes)
    rows = [NestedModels(cohort, names) for names in cohort.sets]
    outcome = main_row(rows).outcome
    axis = outcome.time_axis(settings.horizon, settings.time_unit)
    if reference and reference.horizons and not settings.horizon:
        axis = outcome.time_axis(validation.inherited_horizons(reference, axis), settings.time_unit)
    axis = outcome.within_follow_up(axis, notes.add)
    evaluator = Evaluator(axis, min(settings.bootstrap, MEASURE_DRAWS), settings.seed)
    threshold = thresholds.threshold_of(cohort, settings, evaluator, notes)
    if settings.impute:
        rows = imputed.with_imputation(rows, imputations=settings.impute, seed=settings.seed, notes=notes)
    return Comparison(settings, cohort, rows, evaluator, threshold, notes)


def analyse(
    table: PatientTable,
    given: Sequence[Scores],
    coding: OutcomeOptions,
    settings: AnalysisOptions,
    reference: Reference | None = None,
) -> Comparison:
    """Make the whole comparison."""
    comparison = prepare(table, given, coding, settings, reference)
    _describe_patients(comparison)
    _judge_groups(comparison, table)
    _judge_predictions(comparison)
    _judge_score(comparison)
    _test_added_value(comparison)
    _note_selection(comparison)
    comparison.tables = {name: frame for name, frame in comparison.tables.items() if len(frame.columns)}
    comparison.record = _record(comparison)
    return comparison


def _describe_patients(comparison: Comparison) -> None:
    cohort = comparison.cohort
    axis = comparison.evaluator.axis
    comparison.tables["exclusions"] = describe.exclusions(cohort, comparison.rows)
    comparison.tables["cohort"] = describe.characteristics(cohort, axis)


def _judge_groups(comparison: Comparison, table: PatientTable) -> None:
    row = comparison.main.complete_cases
    subgroups = effects.subgroups(row, table, comparison.settings.subgroup, comparison.evaluator, comparison.notes)
    comparison.tables |= {"subgroups": subgroups} | effects.risk_group_tables(row, comparison.evaluator.axis)
    ratios = comparison.tables.get("hazard_ratios", pd.DataFrame())
    groups = risk_groups.describe_groups(row.cohort, comparison.evaluator.axis, ratios)
    comparison.tables["groups"], comparison.charts["survival"] = groups
    comparison.charts["subgroups"] = list(effects.subgroup_forests(row, subgroups))


def _judge_predictions(comparison: Comparison) -> None:
    evaluator = comparison.evaluator
    reference = comparison.cohort.reference
    main = comparison.main.complete_cases
    if reference is None:
        made = [forecasts.forecast_within(main, evaluator)]
    else:
        validation.check_score(comparison.cohort, reference, comparison.notes)
        rows = [row.complete_cases for row in comparison.rows]
        applied = (validation.locked_forecast(reference, row, evaluator, comparison.notes) for row in rows)
        made = list(filter(None, applied))
    forecast = comparison.forecast = next((forecast for forecast in made if forecast.row is main), None)
    comparison.tables["validation" if reference else "predictions"] = forecasts.measures(made)
    comparison.tables["calibration"] = forecasts.calibration(forecast) if forecast else pd.DataFrame()
    horizon = thresholds.horizon_of(comparison.cohort, evaluator)
    marked = {horizon.label: comparison.threshold.value} if horizon and comparison.threshold else {}
    if forecast is None:
        comparison.charts["predictions"] = list(curves.rocs_of_score(comparison.cohort, evaluator, marked))
    else:
        comparison.charts["predictions"] = curves.of_forecast(forecast, marked)
        clinical, combined = forecast.predictions
        risks = patient_risks(forecast.outcome, forecast.horizons, combined, clinical if main.names else None)
        comparison.tables |= {"calibration_curves": forecasts.calibration_curves(forecast), "patient_risks": risks}


def _judge_score(comparison: Comparison) -> None:
    cohort = comparison.cohort
    comparison.tables["score"] = performance.of_score(cohort, comparison.threshold, comparison.evaluator)
    comparison.tables["paired"] = performance.between_scores(cohort, comparison.evaluator, comparison.notes)
    comparison.charts["predictions"] += curves.of_score(cohort, comparison.evaluator)
    comparison.tables |= thresholds.tables(cohort, comparison.threshold, comparison.evaluator)
    comparison.charts["predictions"] += thresholds.charts(cohort, comparison.evaluator)


def _test_added_value(comparison: Comparison) -> None:
    rows = comparison.rows
    tables = comparison.tables
    metric = comparison.cohort.outcome.metric_name
    in_turn = tqdm(rows, "Bootstrap", unit="row", delay=2, leave=False, disable=None)
    refits = [row.refit(draws=comparison.settings.bootstrap, seed=comparison.settings.seed) for row in in_turn]
    locked = validation.locked_gains(tables.get("validation", pd.DataFrame()), metric)
    gains = [
        locked[row.label] if row.label in locked and not row.is_score_as_it_stands else Gain.of(row, drawn)
        for row, drawn in zip(rows, refits, strict=True)
    ]
    comparison.table = estimates.comparison(rows, refits, gains)
    tables["sensitivity"] = estimates.sensitivity(rows)
    tables["coefficients"] = estimates.coefficients(rows)
    tables["proportional_hazards"] = estimates.proportional_hazards(rows)
    tables["imputation"] = imputed.against_complete_cases(rows)
    tables["power"] = effects.detectable_effects(rows)
    estimates.note_doubts(rows, tables["coefficients"], tables["proportional_hazards"], comparison.notes)
    comparison.charts["forest"] = list(curves.forest(comparison.table, rows))
    comparison.charts["ratios"] = list(curves.ratio_forest(tables["coefficients"], comparison.main))

    own = Interval(*tables["score"].filter(like="value").iloc[0]) if len(tables["score"]) else None
    gain = gains[rows.index(comparison.main)]
    comparison.finding = finding(comparison.main, comparison.headline["verdict"], gain, own)
    if comparison.headline["verdict"] == "not shown":
        comparison.finding += effects.power_sentence(comparison.main, tables["power"])


def _note_selection(comparison: Comparison) -> None:
    paired = comparison.tables["paired"]
    if best_of := comparison.settings.best_of:
        comparison.notes.append(
            f"This score is the best of {best_of:,} that were tried on these patients, so its figures and p-values may "
            "be optimistic."
        )
    elif comparison.settings.one_of_several:
        comparison.notes.append(
            "This score is one of several that were tried on these patients. If it is reported for being the best of "
            "them, its figures and p-values are optimistic."
        )
    elif len(paired) and (paired.difference > 0).all():
        comparison.notes.append(
            f"This score is the best of the {len(paired) + 1} that were given. If it is under test for that reason, "
            "its figures and p-values are optimistic."
        )


def _record(comparison: Comparison) -> Reference:
    outcome = comparison.cohort.outcome
    numeric = {key: values for key, (_, values) in comparison.cohort.everything().items() if is_numeric(values)}
    has_own_horizons = comparison.settings.horizon or (comparison.threshold and comparison.threshold.target)
    return Reference(
        format_version=FORMAT_VERSION,
        files=(),
        outcome=outcome.options,
        predicts=outcome.description,
        classes=outcome.score_classes,
        time_unit=comparison.evaluator.axis.unit,
        threshold=comparison.threshold.value if comparison.threshold else None,
        spreads={key: Spread.of(values) for key, values in numeric.items()},
        models={row.label: forecasts.final_models(row.complete_cases) for row in comparison.rows},
        patients=digests(outcome),
        strata=tuple(comparison.settings.strata),
        direction=comparison.settings.direction,
        target=comparison.threshold.target if comparison.threshold else None,
        horizons=comparison.evaluator.axis.horizons if has_own_horizons else {},
        labels=comparison.cohort.labels.texts,
        training=comparison.cohort.training,
    )
