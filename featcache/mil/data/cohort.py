"""Which slides of a feature set make up each patient's bag."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.commands.mil_options import SelectionOptions, SlideOptions
from featcache.mil.data.selection import Slide, select
from featcache_stats.clinical.cells import patient_id, tcga_patient
from featcache_stats.clinical.patients import Exclusions, PatientTable
from featcache_stats.common.errors import DamagedSlideError, DataError, examples, suggestion

KINDS = ("diagnostic", "frozen", "normal")
NO_PATIENT = "no patient in the table"
NO_PATCH = "no patch left by the selection"
_TCGA_SLIDE = re.compile(r"TCGA-\w\w-\w{4}-(?P<sample>\d\d)[A-Z]?(-\d\d-(?P<section>[A-Z]{2}))?", re.IGNORECASE)


@dataclass(frozen=True)
class Patient:
    id: str
    slides: tuple[Slide, ...]

    @property
    def patches(self) -> int:
        return sum(len(slide.rows) for slide in self.slides)


@dataclass(frozen=True)
class Cohort:
    """The patients who have a bag, by id, and what was left out on the way."""

    patients: dict[str, Patient] = field(default_factory=dict)
    excluded_patients: Exclusions = field(default_factory=dict)
    excluded_slides: Exclusions = field(default_factory=dict)
    removed_patches: dict[str, Counter[str]] = field(default_factory=dict)  # for each patient, by the rule
    fingerprints: dict[str, list[str]] = field(default_factory=dict)  # of all a patient's slides, in the bag or not

    def removed_from(self, patients: Iterable[str]) -> dict[str, int]:
        """Count the patches that each rule removed from these patients."""
        totals: Counter[str] = Counter()
        for patient in patients:
            totals.update(self.removed_patches.get(patient, {}))
        return dict(totals)


def slide_kind(slide_id: str) -> str:
    """Tell TCGA's normal tissue and frozen sections by their names. Any other slide is taken as diagnostic."""
    name = _TCGA_SLIDE.match(slide_id)
    if name and int(name["sample"]) >= 10:
        return "normal"
    return "frozen" if name and (name["section"] or "DX").upper() != "DX" else "diagnostic"


def _named(patterns: Sequence[str], slide_ids: Collection[str], flag: str) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        if pattern in (*KINDS, "all"):
            found |= {each for each in slide_ids if pattern in (slide_kind(each), "all")}
        elif matching := {pattern} & set(slide_ids) or {each for each in slide_ids if fnmatchcase(each, pattern)}:
            found |= matching
        else:
            hint = suggestion(pattern, [*KINDS, *slide_ids]) or f"; the slides are {examples(slide_ids, 3)}"
            raise DataError(f'{flag}: no slide matches "{pattern}"{hint}')
    return found


def _unwanted(slide_ids: Collection[str], options: SlideOptions) -> dict[str, str]:
    """Give the reason for each slide that the options, or their defaults, leave out."""
    by_kind = set(options.include_slides) <= {*KINDS, "all"}
    included = _named([*options.include_slides, *["diagnostic"] * by_kind], slide_ids, "--include-slides")
    reasons = {
        each: f"{slide_kind(each)} (--include-slides {slide_kind(each)} adds them)" if by_kind else "not included"
        for each in slide_ids
        if each not in included
    }
    return reasons | dict.fromkeys(_named(options.exclude_slides, slide_ids, "--exclude-slides"), "excluded by name")


def _listed(table: PatientTable | None, slide_ids: Collection[str], options: SlideOptions) -> dict[str, str]:
    """Read the table's column of slides, which may hold file names, or TCGA's names without their UUID."""
    known = {each.partition(".")[0]: each for each in slide_ids if tcga_patient(each)} | {
        each: each for each in slide_ids
    }
    listed = {}
    for name, patient in ({} if table is None else table.slides()).items():
        file = PureWindowsPath(name)
        listed[next((known[each] for each in (name, file.name, file.stem) if each in known), name)] = patient
    # A column that names no cached slide holds some other kind of id, unless --where dropped the rows that did.
    return listed if options.where or not listed.keys().isdisjoint(slide_ids) else {}


def owner(record: SlideRecord) -> str:
    """Name a slide's patient by the manifest, by its TCGA barcode, or else by the slide's own id."""
    return patient_id(record.patient_id or record.slide_id)


def _by_patient(
    records: Mapping[str, SlideRecord], table: PatientTable | None, options: SlideOptions, cohort: Cohort
) -> dict[str, list[SlideRecord]]:
    listed, unwanted = _listed(table, records, options), _unwanted(records, options)
    with_list = set(listed.values())
    picked = None if table is None else set(table.patients)
    not_picked = set() if table is None else {each for patients in table.excluded.values() for each in patients}
    slides: dict[str, list[SlideRecord]] = {}
    for slide_id, record in records.items():
        patient = listed.get(slide_id, owner(record))
        if record.patient_id and patient != owner(record):
            raise DataError(
                f'slide "{slide_id}" belongs to {patient} by the table, and to {record.patient_id} by the manifest '
                "that it was extracted from; correct one of them"
            )
        cohort.fingerprints.setdefault(patient, []).append(record.fingerprint)
        if picked is not None and patient not in picked:
            reason = "patient not picked by --where" if patient in not_picked else NO_PATIENT
        elif patient in with_list and slide_id not in listed:
            reason = "not in the patient's rows of the column slide_id"
        elif slide_id in unwanted:
            reason = unwanted[slide_id]
        elif not record.damage and any(each.fingerprint == record.fingerprint for each in slides.get(patient, [])):
            reason = "a copy of another slide of the patient"
        else:
            slides.setdefault(patient, []).append(record)
            continue
        cohort.excluded_slides.setdefault(reason, []).append(slide_id)
    return slides


def gather(
    feature_set: FeatureSet, table: PatientTable | None, options: SlideOptions, rules: SelectionOptions
) -> Cohort:
    """Give each patient of the table, or with no table each patient of the cache, their slides and patches."""
    records, cohort = feature_set.records(), Cohort()
    if not records:
        raise DataError(f'set "{feature_set.name}" holds no slides yet; run featcache extract')
    slides = _by_patient(records, table, options, cohort)
    if not slides:
        raise DataError(_no_match(feature_set.name, table, cohort.excluded_slides))
    for patient in sorted(slides) if table is None else table.patients:
        removed = cohort.removed_patches[patient] = Counter()
        for record in slides.get(patient, []):
            if record.damage:
                raise DamagedSlideError(record.slide_id, feature_set.name, record.damage)
        selected = [select(feature_set, record, rules, removed) for record in slides.get(patient, [])]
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
    return cohort


def _no_match(set_name: str, table: PatientTable | None, left_out: Exclusions) -> str:
    if table is not None and list(left_out) == [NO_PATIENT]:
        return (
            f'no slide of set "{set_name}" ({examples(left_out[NO_PATIENT], 3)}) belongs to a patient of the table '
            f"({examples(table.patients, 3)}); add a slide_id column to the table, or extract from a manifest with a "
            "patient_id column"
        )
    reasons = "; ".join(f"{examples(slides, 2)}: {reason}" for reason, slides in left_out.items())
    return f'no slide of set "{set_name}" is left ({reasons})'


def refuse_shared_slides(patients: Iterable[Patient]) -> None:
    """Refuse one slide under two patients, since it would train the model that tests it."""
    first: dict[str, tuple[str, str]] = {}
    for patient in patients:
        for slide in patient.slides:
            other_slide, other_patient = first.setdefault(slide.fingerprint, (slide.id, patient.id))
            if other_patient != patient.id:
                raise DataError(
                    f'slides "{other_slide}" of patient {other_patient} and "{slide.id}" of patient {patient.id} have '
                    f'the same contents; give them one patient, or leave one out with --exclude-slides "{slide.id}"'
                )
