"""A run, with its whole recipe, applied to the patients of a feature set."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from featcache.cache.store import FeatureSet
from featcache.mil.data.amounts import other_sampling, slide_table
from featcache.mil.data.cohort import cached_records, gather, slides_of
from featcache.mil.runs.familiarity import BagSampler
from featcache.mil.runs.run import PackagedModel, TrainedRun
from featcache.mil.runs.slide_choice import SlideChoice
from featcache.mil.sources import Resources, open_source
from featcache_stats.clinical.patients import Exclusions, PatientTable, merged
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.spelling import spelled
from featcache_stats.tissue_amounts import per_patient

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CohortScores:
    table: pd.DataFrame  # a row for each patient who was scored
    slides: list[str]  # in their bags
    excluded_patients: Exclusions
    excluded_slides: Exclusions
    removed_patches: dict[str, int]  # by the rule


def score_cohort(
    run: TrainedRun, sets: Sequence[FeatureSet], choice: SlideChoice, resources: Resources
) -> CohortScores:
    """Score the patients of the table, or all of the cache's. `sets` are the run's `matching_sets`."""
    feature_set, *other_sets = sets
    settings = run.manifest.settings
    records = cached_records(feature_set, choice.leave_out)
    choice = choice.under(run, records)
    table = choice.table
    cohort = gather(feature_set, records, table, choice.rules, settings.patches, other_sets)
    patients = list(cohort.patients.values())
    if warning := other_sampling(patients, run.manifest.max_patches):
        log.warning("%s", spelled(warning))
    new = [slide.id for slide in slides_of(patients) if not run.participants.trained_on(slide.record)]
    signatures = BagSampler(feature_set, patients, () if isinstance(run, PackagedModel) else new)
    with open_source(
        feature_set, patients, run.head, settings.finetuning, resources,
        signatures=signatures, only_means=run.head.averages, other_sets=other_sets,
    ) as source:  # fmt: skip
        slides = {patient.id: cohort.records[patient.id] for patient in patients}
        standings = run.participants.standings(
            slides, records, signatures, shared_ids=choice.shared_ids, by_table=table is not None
        )
        seen_by_all = [patient for patient, standing in standings.items() if not standing.splits]
        if len(seen_by_all) == len(patients):
            raise DataError(
                f"every model of {run.folder.path} has learnt from {examples(seen_by_all)}, so none may score them"
            )
        scores = run.score(source, [standing.splits for standing in standings.values()])
    scores.insert(0, "patient_id", list(standings))
    scores["predicts"] = run.predicts
    if run.threshold is not None:
        scores["threshold"] = run.threshold
    scores["origin"] = [standing.origin for standing in standings.values()]
    scored = [patient for patient in patients if standings[patient.id].splits]
    scores = scores[scores["models"] > 0].join(per_patient(slide_table(patients)), on="patient_id")
    scores = scores.join(run.judge(scores, map(signatures.sample, scored)))
    if table is not None and _gives_covariates(run, table, choice):
        scores = scores.join(run.development.combine(scores.set_index("patient_id"), table), on="patient_id")
    return CohortScores(
        table=scores,
        slides=[slide.id for slide in slides_of(scored)],
        excluded_patients=merged(
            {} if table is None else table.excluded, cohort.excluded_patients, {"seen by every model": seen_by_all}
        ),
        excluded_slides=cohort.excluded_slides,
        removed_patches=cohort.removed_from(cohort.removed_patches),
    )


def _gives_covariates(run: TrainedRun, table: PatientTable, choice: SlideChoice) -> bool:
    """Say whether the table is for a combined model. One with none of its columns may only be picking slides."""
    combined = run.development.combined
    if combined is None:
        return False
    lacking = [name for name in combined.covariates if not table.has(name)]
    if lacking == combined.covariates and (choice.where or any(rows.slide_columns for rows in table.sources)):
        log.warning("The table lacks %s, so there is no combined risk", examples(lacking))
        return False
    if lacking:
        raise DataError(
            f"the combined model needs {examples(combined.covariates)}, and the table lacks {examples(lacking)}"
        )
    return True
