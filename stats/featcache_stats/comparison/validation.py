"""External validation: the development cohort's models, applied unchanged."""

from dataclasses import replace

import numpy as np
import pandas as pd

from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.arrays import Ints
from featcache_stats.common.errors import DataError, examples
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.forecasts import Forecast, inputs_of
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.predictions import FittedModel, ModelInputs
from featcache_stats.comparison.reference import SCORE, Reference
from featcache_stats.comparison.verdict import Gain
from featcache_stats.models.terms import score_input
from featcache_stats.options import AnalysisOptions
from featcache_stats.outcomes.time_axis import TimeAxis
from featcache_stats.resampling import Interval


def inherited(settings: AnalysisOptions, reference: Reference, table: PatientTable, notes: Notes) -> AnalysisOptions:
    """Take from the reference what the user has left unsaid: the covariates, the strata and the score's direction."""
    strata = settings.strata or reference.strata
    if not settings.strata and (lacking := [name for name in strata if not table.has(name)]):
        notes.add(
            f"The reference was stratified by {examples(lacking)}, which this table lacks, so no strata are used."
        )
        strata = ()
    return replace(
        settings,
        covariates=settings.covariates or reference.covariates,
        strata=strata,
        direction=reference.direction if settings.direction == "auto" else settings.direction,
    )


def inherited_horizons(reference: Reference, axis: TimeAxis) -> list[str]:
    """The reference's horizons as a user would type them: with their unit, where both cohorts' units are known."""
    if reference.time_unit and axis.unit:
        return list(reference.horizons)
    return [f"{time:g}" for time in reference.horizons.values()]


def check_score(cohort: Cohort, reference: Reference, notes: Notes) -> None:
    if cohort.is_cross_validated:
        notes.add("These patients helped to train the score, so this validates only the regression models externally.")
    elif not cohort.score.rule.external:
        notes.add(
            "Nothing shows that the score's model saw none of these patients, so its test and intervals are those of a "
            "cross-validated score. If it saw none, give --external."
        )
    if not cohort.outcome.score_classes and reference.is_shifted(SCORE, cohort.everything()[SCORE][1]):
        notes.add("The scores lie far from the reference's; check that both come from one model.")


def locked_forecast(reference: Reference, row: NestedModels, evaluator: Evaluator, notes: Notes) -> Forecast | None:
    models = reference.models_of(row.variables)
    if models is None:
        notes.add(f"The reference has no model of {row.label}, so none is validated for that row.")
        return None
    score = row.cohort.score
    if models[1].log_odds and not score.lies_within_0_and_1:
        raise DataError(f"{score.name}: the reference's score was a probability, and this one is not; use one model")
    inputs = replace(inputs_of(row), score=score_input(score.of(row.outcome), as_log_odds=models[1].log_odds))
    inputs = inputs.take(_with_known_levels(row, models[0], notes))
    outcome = inputs.outcome
    if min(outcome.counts().values()) < 2:
        notes.add(f"Too few patients are left to validate the reference's models of {row.label}.")
        return None
    times = evaluator.axis.times_in(reference.time_unit, notes.add)
    if len(times) and times.max() > max(models[0].baseline[0]):
        notes.add(
            "A horizon lies past the development cohort's last event, so its models underestimate the risk there."
        )
    _note_other_baselines(inputs, models[0], notes)
    without, with_score = (model.predict(inputs, times) for model in models)
    return Forecast(
        row, outcome, outcome.horizons(evaluator.axis), (without, with_score), score.rule.widening, evaluator
    )


def locked_gains(validation: pd.DataFrame, metric: str) -> dict[str, Gain]:
    """The gain of each row that has a line for the `metric` in the table of the locked models' measures."""
    return {
        line["covariates"]: Gain(
            line["without"],
            line["with"],
            Interval(line["difference"], line["difference_low"], line["difference_high"]),
            "locked",
        )
        for line in validation.to_dict("records")
        if line["measure"] == metric
    }


def _with_known_levels(row: NestedModels, model: FittedModel, notes: Notes) -> Ints:
    known = np.ones(len(row.outcome), bool)
    for term in (term for term in model.terms if term.levels):
        new = term.codes(row.variables[term.name]).isna().to_numpy()
        known &= ~new
        if new.any():
            notes.add(
                f'{new.sum():,} patients have a value of "{term.name}" that the reference\'s models never saw, such as '
                f'"{row.variables[term.name][new].iloc[0]}", and are left out of those models\' validation.'
            )
    return np.flatnonzero(known)


def _note_other_baselines(inputs: ModelInputs, model: FittedModel, notes: Notes) -> None:
    if len(inputs.outcome.causes()) > 1 + len(model.competing):
        notes.add("The reference has no model of the competing event, so its risks are too high here.")
    new = [] if inputs.strata is None else [label for label in inputs.rows_by_stratum() if label not in model.baselines]
    if new:
        notes.add(
            f"The reference has no baseline for the strata {examples(new, 3)}, so their risks use that of its whole "
            "cohort. Patients are still ranked only within a stratum."
        )
