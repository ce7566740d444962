"""Which slides of a feature set make up each patient's bag."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.cache.wrong_colours import with_wrong_colours_marked
from featcache.mil.data.rules import PatchRules, SlideRules
from featcache.mil.data.selection import BagSlide, select
from featcache_stats.clinical.cells import patient_id
from featcache_stats.clinical.patients import Exclusions, PatientTable
from featcache_stats.clinical.slides import NO_PATIENT, assign_slides
from featcache_stats.common.errors import DamagedSlideError, DataError, counted, examples

log = logging.getLogger(__name__)

NO_PATCH = "no patch left by the selection"


@dataclass(frozen=True)
class Patient:
    id: str
    slides: tuple[BagSlide, ...]
    other_sets: tuple[tuple[BagSlide, ...], ...] = ()  # the same slides in each further feature set

    def in_other_set(self, place: int) -> "Patient":
        return Patient(self.id, self.other_sets[place])

    @property
    def patches(self) -> int:
        return sum(len(slide.rows) for slide in self.slides)


@dataclass(frozen=True)
class BagCohort:
    """The patients who have a bag, by id, and what was left out on the way."""

    patients: dict[str, Patient] = field(default_factory=dict)
    excluded_patients: Exclusions = field(default_factory=dict)
    excluded_slides: Exclusions = field(default_factory=dict)
    removed_patches: dict[str, Counter[str]] = field(default_factory=dict)  # for each patient, by the rule
    records: dict[str, list[SlideRecord]] = field(default_factory=dict)  # all slides by patient, in a bag or not

    def removed_from(self, patients: Iterable[str]) -> dict[str, int]:
        """Count the patches that each rule removed from these patients."""
        totals: Counter[str] = Counter()
        for patient in patients:
            totals.update(self.removed_patches.get(patient, {}))
        return dict(totals)


def slides_of(patients: Iterable[Patient]) -> list[BagSlide]:
    return [slide for patient in patients for slide in patient.slides]


def in_each_set(patients: Collection[Patient]) -> list[list[Patient]]:
    """List the patients' bags in the first feature set, and then in each further one."""
    others = range(max((len(patient.other_sets) for patient in patients), default=0))
    return [list(patients), *([patient.in_other_set(place) for patient in patients] for place in others)]


def owner(record: SlideRecord) -> str:
    """Name a slide's patient by the manifest, by its TCGA barcode, or else by the slide's own id."""
    return patient_id(record.patient_id or record.slide_id)


def cached_records(feature_set: FeatureSet, leave_out: Collection[str] = ()) -> dict[str, SlideRecord]:
    """Read the records of a set's slides, as if those in `leave_out` were not there."""
    absent = set(leave_out)
    records = {slide_id: record for slide_id, record in feature_set.records().items() if slide_id not in absent}
    if not records:
        raise DataError(f'set "{feature_set.name}" holds no slides yet; run featcache extract')
    return records


def require_sound(feature_set: FeatureSet, records: Iterable[SlideRecord]) -> None:
    """Refuse slides that are damaged or known to be wrong, and say which have since failed to be extracted."""
    marked = with_wrong_colours_marked(feature_set, {record.slide_id: record for record in records})
    for record in marked.values():
        if record.damage:
            raise DamagedSlideError(record.slide_id, feature_set.name, record.damage)
    if failed := sorted(marked.keys() & feature_set.failures().keys()):
        log.warning(
            "The latest extraction of %s failed, so these are the earlier features: %s",
            counted(len(failed), "slide"), examples(failed, 3),
        )  # fmt: skip


def _by_patient(
    records: Mapping[str, SlideRecord], table: PatientTable | None, rules: SlideRules, cohort: BagCohort
) -> dict[str, list[SlideRecord]]:
    assignments = assign_slides(table, {slide_id: record.patient_id for slide_id, record in records.items()})
    unwanted = rules.unwanted(records)
    slides: dict[str, list[SlideRecord]] = {}
    for slide_id, record in records.items():
        patient = assignments[slide_id].patient
        cohort.records.setdefault(patient, []).append(record)
        reason = assignments[slide_id].left_out or unwanted.get(slide_id)
        taken = {other.fingerprint for other in slides.get(patient, [])}
        if not reason and not record.damage and record.fingerprint in taken:
            reason = "a copy of another slide of the patient"
        if reason:
            cohort.excluded_slides.setdefault(reason, []).append(slide_id)
        else:
            slides.setdefault(patient, []).append(record)
    return slides


def gather(
    feature_set: FeatureSet,
    records: Mapping[str, SlideRecord],
    table: PatientTable | None,
    slide_rules: SlideRules,
    patch_rules: PatchRules,
    other_sets: Sequence[FeatureSet] = (),
) -> BagCohort:
    """Give each patient of the table, or with no table each patient of the records, their slides and patches.

    With `other_sets`, a slide counts only if it has patches in every one.
    """
    cohort = BagCohort()
    slides = _by_patient(records, table, slide_rules, cohort)
    if not slides:
        raise DataError(_no_match(feature_set.name, table, cohort.excluded_slides))
    require_sound(feature_set, (record for own in slides.values() for record in own))
    for patient in sorted(slides) if table is None else table.patients:
        removed = cohort.removed_patches[patient] = Counter()
        selected = [select(feature_set, record, patch_rules, removed) for record in slides.get(patient, [])]
        if emptied := [slide.id for slide in selected if not len(slide.rows)]:
            cohort.excluded_slides.setdefault(NO_PATCH, []).extend(emptied)
        if len(emptied) < len(selected):
            cohort.patients[patient] = Patient(patient, tuple(slide for slide in selected if len(slide.rows)))
        else:
            reason = NO_PATCH if selected else "no slide"
            cohort.excluded_patients.setdefault(reason, []).append(patient)
    if not cohort.patients:
        counts = ", ".join(f"{rule} removed {count:,}" for rule, count in cohort.removed_from(slides).items())
        raise DataError(f"the selection leaves no patch ({counts}); loosen it")
    for other in other_sets:
        _add_set(cohort, other, patch_rules)
    return cohort


def with_set(
    patient: Patient, feature_set: FeatureSet, records: Mapping[str, SlideRecord], rules: PatchRules
) -> Patient:
    """Add a further set to a patient's bag, which keeps the slides that have patches in that set too."""
    held = [records[slide.id] for slide in patient.slides if slide.id in records]
    require_sound(feature_set, held)
    selected = tuple(slide for record in held if len((slide := select(feature_set, record, rules, Counter())).rows))
    kept = {slide.id for slide in selected}
    first, *others = (
        tuple(slide for slide in slides if slide.id in kept) for slides in (patient.slides, *patient.other_sets)
    )
    return Patient(patient.id, first, (*others, selected))


def _add_set(cohort: BagCohort, feature_set: FeatureSet, rules: PatchRules) -> None:
    records = cached_records(feature_set)
    reason = f'no patch in set "{feature_set.name}"'
    for before in list(cohort.patients.values()):
        patient = cohort.patients[before.id] = with_set(before, feature_set, records, rules)
        if lost := sorted({slide.id for slide in before.slides} - {slide.id for slide in patient.slides}):
            cohort.excluded_slides.setdefault(reason, []).extend(lost)
        if not patient.slides:
            del cohort.patients[patient.id]
            cohort.excluded_patients.setdefault(reason, []).append(patient.id)
    if not cohort.patients:
        raise DataError(
            f'set "{feature_set.name}" ({examples(records, 3)}) has patches of none of the slides '
            f"({examples(cohort.excluded_slides[reason], 3)}); every set needs the same slides, under the same ids"
        )


def _no_match(set_name: str, table: PatientTable | None, left_out: Exclusions) -> str:
    if table is not None and list(left_out) == [NO_PATIENT]:
        return (
            f'no slide of set "{set_name}" ({examples(left_out[NO_PATIENT], 3)}) belongs to a patient of the table '
            f"({examples(table.patients, 3)}); add a slide_id column to the table, or extract from a manifest with a "
            "patient_id column"
        )
    reasons = "; ".join(f"{examples(slides, 2)}: {reason}" for reason, slides in left_out.items())
    return f'no slide of set "{set_name}" is left ({reasons})'


def refuse_shared_slides(patients: Sequence[Patient]) -> None:
    """Refuse one file under two patients, since it would train the model that tests it."""
    first: dict[str, tuple[str, str]] = {}
    for patient in patients:
        for slide in patient.slides:
            other_slide, other_patient = first.setdefault(slide.record.fingerprint, (slide.id, patient.id))
            if other_patient != patient.id:
                raise DataError(
                    f'slides "{other_slide}" of patient {other_patient} and "{slide.id}" of patient {patient.id} have '
                    f'the same contents; give them one patient, or leave one out with --exclude-slides "{slide.id}"'
                )
