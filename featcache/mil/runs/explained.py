"""A run applied to one feature set, as heatmaps, the viewer and the cohort's page need it."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import BagCohort, Patient, cached_records, gather, require_sound, with_set
from featcache.mil.data.selection import BagSlide, select
from featcache.mil.data.signatures import SlideSignatures
from featcache.mil.explain.scales import shown_scores
from featcache.mil.runs.provenance import Standing
from featcache.mil.runs.run import TrainedRun
from featcache.mil.runs.slide_choice import SlideChoice
from featcache.mil.sources import BagSource, Resources, open_source
from featcache.progress import progress_bar
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.run_files import SLIDES
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

VALUES_AT_ONCE = 100_000_000  # of the features of the bags that are scored together: 200 MB


class ExplainedRun:
    """Whose each slide is, which the run takes, and what those of its models that never saw a patient say.

    `named` are the slides that the user asked for by id, which are taken even where the run's patterns fit nothing.
    Of several `sets`, patches are those of the one that is `shown`, or the first; patients are scored by them all.
    """

    def __init__(
        self,
        run: TrainedRun,
        sets: Sequence[FeatureSet],
        choice: SlideChoice,
        resources: Resources,
        named: Sequence[str] = (),
        *,
        shown: str | None = None,
    ) -> None:
        self.run = run
        self._sets = sets
        self._place = next((place for place, own in enumerate(sets) if own.name == shown), 0)
        self.feature_set = sets[self._place]
        if len(sets) > 1 and shown is None:
            log.info(
                spelled('Showing the patches of set "%s"; --features chooses another of the model\'s'), sets[0].name
            )
        self._records = [cached_records(own, choice.leave_out) for own in sets]
        self.records = {
            slide_id: record
            for slide_id, record in self._records[self._place].items()
            if all(slide_id in records for records in self._records)
        }
        self.choice = choice.under(run, self.records, must_match=not named or not set(named) <= self.records.keys())
        assignments = self.choice.assignments(self.records)
        self.patient_of = {slide_id: assignment.patient for slide_id, assignment in assignments.items()}
        self.unwanted = {slide_id: found.left_out for slide_id, found in assignments.items() if found.left_out}
        self.unwanted |= self.choice.rules.unwanted(self.records)
        self._slides_of: dict[str, list[SlideRecord]] = {}
        for slide_id, record in self.records.items():
            self._slides_of.setdefault(self.patient_of[slide_id], []).append(record)
        self._resources = resources
        self._signatures = SlideSignatures(sets[0])

    def standings(self, patients: Iterable[str]) -> dict[str, Standing]:
        first = self._records[0]  # a run knows its slides by its first set
        return self.run.participants.standings(
            {patient: [first[record.slide_id] for record in self._slides_of[patient]] for patient in patients},
            first,
            self._signatures,
            shared_ids=self.choice.shared_ids,
            by_table=self.choice.table is not None,
        )

    def selected(self, record: SlideRecord) -> BagSlide:
        """Choose a slide's patches as the run does."""
        return select(self.feature_set, record, self.run.manifest.settings.patches, Counter())

    def cohort(self) -> BagCohort:
        """Return the bags of all the patients."""
        patch_rules = self.run.manifest.settings.patches
        return gather(self.feature_set, self.records, self.choice.table, self.choice.rules, patch_rules)

    def bag(self, patient: str) -> Patient:
        """Return the bag that `predict` would score, which may have no slide."""
        wanted = [record for record in self._slides_of[patient] if record.slide_id not in self.unwanted]
        require_sound(self.feature_set, wanted)
        distinct: dict[str, SlideRecord] = {}
        for record in wanted:
            distinct.setdefault(record.fingerprint, record)
        return Patient(patient, tuple(slide for slide in map(self.selected, distinct.values()) if len(slide.rows)))

    def scores(self, bags: Iterable[Patient], standings: dict[str, Standing]) -> dict[str, dict[Any, Any]]:
        """Give each patient's row of scores. One with no slide, or whom every model has seen, has none."""
        found = {}
        unscored = []
        for bag in map(self._in_every_set, bags):
            splits = standings[bag.id].splits
            if not bag.slides or not splits:
                continue
            if self._was_tested(bag, splits):
                found[bag.id] = self.run.predictions.loc[bag.id].to_dict()
            else:
                unscored.append(bag)
        for batch in self._batches(unscored):
            with self._source(self._sets, batch, only_means=self.run.head.averages) as source:
                table = self.run.score(source, [standings[bag.id].splits for bag in batch])
            found.update(zip((bag.id for bag in batch), table.to_dict("records"), strict=True))
        return found

    def patch_values(self, slide: BagSlide, standing: Standing) -> pd.DataFrame:
        """Return the values of these patches of a slide, in the order of their rows in the cache."""
        with self._source([self.feature_set], [Patient(slide.id, (slide,))]) as source:
            return self.run.patch_values(source, standing.splits, slide.rows, self._place)

    def patch_scores(self, slides: Sequence[BagSlide], standings: Sequence[Standing]) -> pd.DataFrame:
        """Score the patches of one slide after another, each slide's in the order of their rows in the cache.

        Those of a patient whom every model has seen get NaN.
        """
        splits = {slide.id: standing.splits for slide, standing in zip(slides, standings, strict=True)}
        classes = self.run.classes
        shape = (len(classes),) if len(classes) > 2 else ()
        scores = {slide.id: np.full((len(slide.rows), *shape), np.nan) for slide in slides}
        bags = [Patient(slide.id, (slide,)) for slide in slides if splits[slide.id]]
        with progress_bar("Scoring", total=len(bags), unit="slide") as bar:
            for batch in self._batches(bags):
                with self._source([self.feature_set], batch) as source:
                    found = self.run.patch_scores(source, [splits[bag.id] for bag in batch], self._place)
                for bag, values in zip(batch, found, strict=True):
                    scores[bag.id] = values[bag.slides[0].rows.argsort()]
                bar.update(len(batch))
        joined = np.concatenate(list(scores.values()))
        return pd.DataFrame(joined.reshape(len(joined), -1), columns=list(shown_scores(classes)))

    def _batches(self, bags: Iterable[Patient]) -> list[list[Patient]]:
        """Group bags so that each group's features take a bounded amount of memory."""
        most = VALUES_AT_ONCE // sum(self.run.widths)
        batches: list[list[Patient]] = []
        patches = most
        for bag in bags:
            if patches >= most:
                batches.append([])
                patches = 0
            batches[-1].append(bag)
            patches += bag.patches
        return batches

    def _in_every_set(self, bag: Patient) -> Patient:
        """From a bag of the set that is shown, to the same slides in each of the run's sets."""
        if len(self._sets) == 1:
            return bag
        rules = self.run.manifest.settings.patches
        for feature_set, records in zip(self._sets, self._records, strict=True):
            bag = with_set(bag, feature_set, records, rules)
        return Patient(bag.id, bag.other_sets[0], bag.other_sets[1:])

    def _source(
        self, sets: Sequence[FeatureSet], bags: Sequence[Patient], *, only_means: bool = False
    ) -> AbstractContextManager[BagSource]:
        return open_source(
            sets[0], bags, self.run.head, self.run.manifest.settings.finetuning, self._resources,
            signatures=self._signatures, only_means=only_means, other_sets=sets[1:],
        )  # fmt: skip

    @cached_property
    def _trained_bags(self) -> dict[str, set[tuple[str, float]]]:
        """The fingerprint and the number of patches of each of the run's slides, by patient."""
        table = read_table(self.run.folder.path / SLIDES)
        bags: dict[str, set[tuple[str, float]]] = {}
        rows = zip(table.text("patient_id"), table.text("fingerprint"), table.numbers("patches"), strict=True)
        for patient, fingerprint, patches in rows:
            bags.setdefault(patient, set()).add((fingerprint, patches))
        return bags

    def _was_tested(self, bag: Patient, splits: list[int]) -> bool:
        """Say whether the run has scored this very bag with these models, which saves reading it.

        A run lists only the slides of its first set, so of several sets it cannot say.
        """
        return (
            len(self._sets) == 1
            and self.feature_set.recipe.fingerprint == self.run.manifest.feature_recipe.fingerprint
            and splits == self.run.participants.tested_splits(bag.id)
            and self._trained_bags.get(bag.id) == {(slide.record.fingerprint, len(slide.rows)) for slide in bag.slides}
        )
