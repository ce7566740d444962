"""All that a call of fit-mil comes to, worked out and checked before any feature is read. It imports no torch."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from featcache.cache.recipe import digest
from featcache.cache.store import Cache, FeatureSet
from featcache.commands.fit_mil import FitOptions
from featcache.mil.data.cohort import Cohort, Patient, gather, refuse_shared_slides
from featcache.mil.runs.folder import FORMAT_VERSION, RunFolder
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.presets import completed, schedules_of
from featcache_stats import splits as splitting
from featcache_stats.clinical.patients import PatientTable, read_patients
from featcache_stats.coding import read_outcomes
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.outcomes import Outcome
from featcache_stats.splits import Split

log = logging.getLogger(__name__)

# Where and how a run was computed does not change it, and a path can name a patient or hold a password.
UNRECORDED = {"cache", "out", "table", "encoder", "split_file", "split", "overwrite", "device", "memory"}


@dataclass(frozen=True)
class Fit:
    """The run of one outcome. `patients` are the outcome's, in its order, and `splits` index them."""

    folder: RunFolder
    outcome: Outcome
    patients: list[Patient]
    splits: list[Split]
    removed_patches: dict[str, int]  # by the rule
    settings: dict[str, Any]  # settings.json; two fits with equal settings give the same run


@dataclass(frozen=True)
class Plan:
    options: FitOptions  # with the preset's values filled in
    schedules: list[TrainingConfig]
    feature_set: FeatureSet
    views: int  # the cached augmented views that training uses
    cohort: Cohort
    fits: list[Fit]

    @property
    def head(self) -> str:
        return str(self.options.head)


def plan_fit(given: FitOptions) -> Plan:
    """Read the tables, match them to the cache, select the patches and draw the splits."""
    options, schedules = completed(given), schedules_of(given)
    if options.time and min(each.batch_size for each in schedules) < 2:
        raise UsageError("the Cox loss compares the patients of a step, so survival needs --batch-size 2 or more")
    feature_set, table = Cache(options.cache).open_set(options.features), read_patients(options)
    outcomes = read_outcomes(table, options)
    cohort = gather(feature_set, table, options, options)
    views = _views(options, feature_set, cohort) if schedules[0].augment and not options.finetune else 0
    if not views and not options.finetune:
        schedules = [replace(each, augment=False) for each in schedules]
    plan = Plan(options, schedules, feature_set, views, cohort, [])
    for outcome, folder in zip(outcomes, _folders(Path(options.out), outcomes), strict=True):
        removed = cohort.removed_from(outcome.patients)
        for reason, lacking in cohort.excluded_patients.items():
            outcome = outcome.without({reason: list(outcome.patients.intersection(lacking))})
        if options.split_file is not None:
            used = [rows for split in _splits(options, table, outcome) for rows in vars(split).values()]
            outcome = outcome.only(outcome.patients[np.concatenate(used)], "no part in the split file")
        patients = [cohort.patients[each] for each in outcome.patients]
        refuse_shared_slides(patients)
        splits = _splits(options, table, outcome)
        plan.fits.append(Fit(folder, outcome, patients, splits, removed, _settings(plan, outcome, patients, splits)))
    return plan


def _views(options: FitOptions, feature_set: FeatureSet, cohort: Cohort) -> int:
    slide_ids = [slide.id for patient in cohort.patients.values() for slide in patient.slides]
    views = min(record.views for record in feature_set.records(slide_ids).values())
    if not views:
        lack = f'set "{feature_set.name}" has no augmented views (extract --views stores them)'
        if options.augment == "on":
            raise DataError(f"--augment on: {lack}")
        log.info("Training without augmentation: %s", lack)
    return views


def _folders(out: Path, outcomes: Sequence[Outcome]) -> list[RunFolder]:
    if len(outcomes) == 1:
        return [RunFolder(out)]
    names = [re.sub(r"[^\w+ -]", "_", outcome.name).strip()[:80] for outcome in outcomes]
    if len({name.casefold() for name in names}) < len(names):
        raise UsageError(f"the labels would share a folder ({', '.join(names)}); fit them in separate calls")
    return [RunFolder(out / name) for name in names]


def _splits(options: FitOptions, table: PatientTable, outcome: Outcome) -> list[Split]:
    if options.folds is None or options.repeats is None:
        return splitting.from_file(outcome, options.split_file, seed=options.seed)
    scheme = {"folds": options.folds, "repeats": options.repeats, "seed": options.seed}
    if options.split_by_site or options.site:
        return splitting.by_site(outcome, table.sites(options.site), **scheme)
    return splitting.rotated_blocks(outcome, **scheme)


def _settings(plan: Plan, outcome: Outcome, patients: Sequence[Patient], splits: Sequence[Split]) -> dict[str, Any]:
    options = {
        each.name: getattr(plan.options, each.name) for each in fields(FitOptions) if each.name not in UNRECORDED
    }
    return {
        "format_version": FORMAT_VERSION,
        "predicts": outcome.description,
        "options": options | {"features": plan.feature_set.name, "label": outcome.options.label},
        "outcome": asdict(outcome.options),
        "loss": outcome.loss,
        "classes": getattr(outcome, "classes", ()),
        "recipe": plan.feature_set.recipe.to_json(),
        "schedules": [asdict(each) for each in plan.schedules],
        "splits": len(splits),
        "data": {
            "patients": digest(list(outcome.patients)),
            "outcomes": digest(outcome.values.tolist()),
            "slides": digest([[(each.source, len(each.rows)) for each in one.slides] for one in patients]),
            "splits": digest([[rows.tolist() for rows in vars(split).values()] for split in splits]),
        },
    }
