"""All that a fit comes to, worked out and checked before any feature is read. It imports no torch."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featcache.cache.recipe import digest
from featcache.cache.store import FeatureSet
from featcache.mil.data.amounts import sample_size
from featcache.mil.data.cohort import (
    BagCohort,
    Patient,
    cached_records,
    gather,
    in_each_set,
    refuse_shared_slides,
    slides_of,
)
from featcache.mil.data.rules import PatchRules, SlideRules
from featcache.mil.heads.registry import HeadSpec, is_own
from featcache.mil.runs.folder import RunFolder
from featcache.mil.runs.manifest import DataDigests, RunManifest
from featcache.mil.runs.settings import RunSettings
from featcache.mil.training.config import check_batch_size, on_each_set
from featcache_stats import splits as splitting
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.common.spelling import spelled
from featcache_stats.outcomes import Outcome
from featcache_stats.splits import Split

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class RunPlan:
    """The run of one outcome. `patients` are the outcome's, in its order, and `splits` index them."""

    folder: RunFolder
    manifest: RunManifest
    head: HeadSpec  # the manifest's, with its code if it is the user's own
    feature_set: FeatureSet
    other_sets: Sequence[FeatureSet]
    cohort: BagCohort
    outcome: Outcome
    patients: list[Patient]
    splits: list[Split]
    sites: pd.Series | None  # of the patients, where the splits may keep sites whole
    views: int  # the cached augmented views that training uses
    removed_patches: dict[str, int]  # by the rule
    changes: list[str] = field(default_factory=list)  # from the run that the folder holds

    def missing_splits(self) -> dict[int, Split]:
        """The splits, by number, whose models the folder lacks."""
        held = self.folder.holds(self.manifest)
        numbered = enumerate(self.splits, 1)
        return {number: split for number, split in numbered if not (held and self.folder.model_path(number).exists())}

    @property
    def done(self) -> bool:
        """Whether the folder holds this run, with all of its files."""
        return self.folder.holds(self.manifest) and self.folder.whole


class RunPlanner:
    """Plans runs on feature sets and a table. `split_file` is the user's table of splits, if the settings take one."""

    def __init__(
        self,
        feature_sets: Sequence[FeatureSet],
        table: PatientTable,
        *,
        split_file: Any = None,
        id_names: Sequence[str] = (),
        leave_out: Collection[str] = (),
    ) -> None:
        self._feature_set, *self._other_sets = feature_sets
        self._table = table
        self._split_file = split_file
        self._id_names = id_names
        self._records = cached_records(self._feature_set, leave_out)
        self._cohorts: dict[tuple[SlideRules, PatchRules], BagCohort] = {}

    def plan(self, outcomes: Sequence[Outcome], settings: RunSettings, out: Path, *, afresh: bool) -> list[RunPlan]:
        """Plan the run in `out`, or one inside it for each of several outcomes.

        A run that is there already keeps the defaults of its day, unless it is whole and is to be trained `afresh`.
        """
        plans = []
        names = [feature_set.name for feature_set in (self._feature_set, *self._other_sets)]
        settings = replace(settings, configs=on_each_set(settings.configs, len(names)))
        for outcome, folder in zip(outcomes, _folders(out, outcomes), strict=True):
            check_batch_size(outcome.loss, settings.configs)
            own = {"features": names if self._other_sets else names[0], "label": outcome.options.label}
            plans.append(self._plan(outcome, replace(settings, values={**settings.values, **own}), folder, afresh))
        return plans

    def _plan(self, outcome: Outcome, settings: RunSettings, folder: RunFolder, afresh: bool) -> RunPlan:
        if not folder.started:
            return self._new(outcome, settings, folder)
        stored = folder.manifest()
        whole = folder.whole
        changes = stored.changed_options(settings)
        if not changes and not (afresh and whole):
            head = settings.head if is_own(settings.head.name) else stored.settings.head
            kept = self._new(outcome, replace(stored.settings, head=head), folder)
            # Splits that were merely drawn are no data, but an unfinished run can only go on with the same ones.
            changes = stored.changed_data(kept.manifest, with_splits=settings.splitting.follows_data or not whole)
            if not changes:
                return replace(kept, manifest=stored)
        return replace(self._new(outcome, settings, folder), changes=changes)

    def _new(self, outcome: Outcome, settings: RunSettings, folder: RunFolder) -> RunPlan:
        cohort = self._cohort(settings)
        views = self._views(settings, cohort)
        if not views and not settings.finetuning.finetune:
            settings = replace(settings, configs=tuple(replace(config, augment=False) for config in settings.configs))
        removed = cohort.removed_from(outcome.patients)
        for reason, lacking in cohort.excluded_patients.items():
            outcome = outcome.without({reason: list(outcome.patients.intersection(lacking))})
        if self._split_file is not None:
            used = [rows for split in self._splits(settings, cohort, outcome) for rows in vars(split).values()]
            outcome = outcome.only(outcome.patients[np.concatenate(used)], "no part in the split file")
        patients = [cohort.patients[patient] for patient in outcome.patients]
        for bags in in_each_set(patients):
            refuse_shared_slides(bags)
        splits = self._splits(settings, cohort, outcome)
        return RunPlan(
            folder=folder,
            manifest=self._manifest(settings, outcome, patients, splits),
            head=settings.head,
            feature_set=self._feature_set,
            other_sets=self._other_sets,
            cohort=cohort,
            outcome=outcome,
            patients=patients,
            splits=splits,
            sites=self._table.sites(settings.splitting.site) if settings.splitting.follows_data else None,
            views=views,
            removed_patches=removed,
        )

    def _cohort(self, settings: RunSettings) -> BagCohort:
        rules = (settings.slides, settings.patches)
        if rules not in self._cohorts:
            settings.slides.check(self._records)
            self._cohorts[rules] = gather(self._feature_set, self._records, self._table, *rules, self._other_sets)
        return self._cohorts[rules]

    def _views(self, settings: RunSettings, cohort: BagCohort) -> int:
        if settings.finetuning.finetune or not any(config.augment for config in settings.configs):
            return 0
        by_set = [
            min(slide.record.views for slide in slides_of(bags)) for bags in in_each_set(cohort.patients.values())
        ]
        views = min(by_set)
        if not views:
            name = (self._feature_set, *self._other_sets)[by_set.index(0)].name
            lack = f'set "{name}" has no augmented views (extract --views stores them)'
            if settings.finetuning.augment == "on":
                raise DataError(f"--augment on: {lack}")
            log.info("Training without augmentation: %s", spelled(lack))
        return views

    def _splits(self, settings: RunSettings, cohort: BagCohort, outcome: Outcome) -> list[Split]:
        scheme = settings.splitting
        if scheme.folds is None or scheme.repeats is None:
            owners = {record.slide_id: patient for patient, records in cohort.records.items() for record in records}
            return splitting.from_file(
                outcome, self._split_file, seed=settings.seed, slides=owners, id_names=self._id_names
            )
        drawing = {"folds": scheme.folds, "repeats": scheme.repeats, "seed": settings.seed}
        if scheme.by_site:
            return splitting.by_site(outcome, self._table.sites(scheme.site), **drawing)
        return splitting.rotated_blocks(outcome, **drawing)

    def _manifest(
        self, settings: RunSettings, outcome: Outcome, patients: Sequence[Patient], splits: Sequence[Split]
    ) -> RunManifest:
        slides = [
            [(slide.record.source, len(slide.rows)) for slide in patient.slides]
            for bags in in_each_set(patients)
            for patient in bags
        ]
        return RunManifest(
            predicts=outcome.description,
            options=dict(settings.values),
            stated=tuple(sorted(settings.stated)),
            outcome=asdict(outcome.options),
            loss=outcome.loss,
            classes=tuple(outcome.class_shares()),
            recipe=self._feature_set.recipe.to_json(),
            other_recipes=tuple(other.recipe.to_json() for other in self._other_sets),
            max_patches=sample_size(patients),
            schedules=settings.configs,
            splits=len(splits),
            data=DataDigests(
                patients=digest(list(outcome.patients)),
                outcomes=digest(outcome.values.tolist()),
                slides=digest(slides),
                splits=digest([[rows.tolist() for rows in vars(split).values()] for split in splits]),
            ),
        ).identified()


def _folders(out: Path, outcomes: Sequence[Outcome]) -> list[RunFolder]:
    if len(outcomes) == 1:
        return [RunFolder(out)]
    names = [re.sub(r"[^\w+ -]", "_", outcome.name).strip()[:80] for outcome in outcomes]
    if len({name.casefold() for name in names}) < len(names):
        raise UsageError(f"the labels would share a folder ({', '.join(names)}); fit them in separate calls")
    for name in names:
        if (out / name).is_symlink():
            raise DataError(
                f"{out / name} is a link, which featcache neither follows nor replaces; choose another --out"
            )
    return [RunFolder(out / name) for name in names]
