"""Which patient each slide belongs to, and which slides the rows of a table leave out."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import PureWindowsPath
from unicodedata import normalize

import pandas as pd

from featcache_stats.clinical import gdc
from featcache_stats.clinical.cells import name_key, patient_id, tcga_patient
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.clinical.rows import PatientRows
from featcache_stats.common.errors import DataError

NO_PATIENT = "no patient in the table"
PATIENT_NOT_PICKED = "patient not picked by --where"
ROW_NOT_PICKED = "row not picked by --where"


@dataclass(frozen=True)
class Assignment:
    patient: str
    left_out: str | None = None  # the reason


class SlideNames:
    """Finds a slide by its id, by a path to its file or its features, or by a TCGA name without the UUID."""

    def __init__(self, slide_ids: Collection[str]) -> None:
        self._ids = {slide_id.partition(".")[0]: slide_id for slide_id in slide_ids if tcga_patient(slide_id)}
        self._ids |= {slide_id.casefold(): slide_id for slide_id in slide_ids}  # a cache's ids differ in more than case
        self._ids |= {slide_id: slide_id for slide_id in slide_ids}

    def find(self, text: str) -> str | None:
        text = normalize("NFC", text)
        if text in self._ids:
            return self._ids[text]
        name = PureWindowsPath(text).name
        stem, _, suffix = name.rpartition(".")
        spellings = [name]
        if suffix[:1].isalpha() or suffix == "0":  # "12.0" is 12 as pandas writes it, and "12.1" is another slide
            spellings += [stem, stem.removesuffix(".ome")]
        spellings += [spelling.casefold() for spelling in spellings]
        return next((self._ids[spelling] for spelling in spellings if spelling in self._ids), None)


def assign_slides(table: PatientTable | None, recorded: Mapping[str, str | None]) -> dict[str, Assignment]:
    """Give each slide its patient, and the reason if the table leaves it out.

    `recorded` has each slide's patient by the manifest that it was extracted from, if any. A slide that the table
    does not name belongs to that patient, or to that of its TCGA barcode, or else is a patient of its own.
    """
    owners = {slide_id: patient_id(patient or slide_id) for slide_id, patient in recorded.items()}
    if table is None:
        return {slide_id: Assignment(patient) for slide_id, patient in owners.items()}
    names = SlideNames(recorded)
    sources = table.unfiltered or table.sources
    listings = {index: listing for index, source in enumerate(sources) if (listing := _listing(source, names, owners))}
    owners |= _listed_owners(list(listings.values()), recorded)
    for index in table.rules.keys() - listings.keys():
        _refuse_unnamed_slides(table, index, Counter(owners.values()))

    reasons: dict[str, str] = {}
    listed = {slide_id for listing in listings.values() for slide_id in listing.slides}
    for index, listing in listings.items():
        complete = listing.patients
        in_this_table = set(listing.slides)
        picked = set(listing.slides[listing.slides.index.isin(table.sources[index].ids.index)])
        for slide_id, patient in owners.items():
            if slide_id in in_this_table and slide_id not in picked:
                reasons[slide_id] = ROW_NOT_PICKED
            elif patient in complete and slide_id not in (picked if index in table.rules else listed):
                reasons[slide_id] = f"not in the patient's rows of the column {listing.columns[0]}"
    kept = set(table.patients)
    excluded = {patient for patients in table.excluded.values() for patient in patients}
    for slide_id, patient in owners.items():
        if patient not in kept:
            reasons[slide_id] = PATIENT_NOT_PICKED if patient in excluded else NO_PATIENT
    return {slide_id: Assignment(patient, reasons.get(slide_id)) for slide_id, patient in owners.items()}


@dataclass(frozen=True, eq=False)
class _Listing:
    source: PatientRows
    columns: list[str]
    slides: pd.Series  # the slide of each row that names one of those at hand

    @property
    def patients(self) -> set[str]:
        """Those for whom the table lists slides, at hand or not."""
        return {patient for name in self.columns for patient in self.source.ids[self.source.table.stated(name).index]}


def _listing(source: PatientRows, names: SlideNames, owners: Mapping[str, str]) -> _Listing | None:
    """Find the columns that name slides at hand. Those of an unknown name are tried if no usual one does."""
    unique = source.table.cells.columns.drop_duplicates(keep=False)
    others = [header for header in unique if header != source.id_column and header not in source.slide_columns]
    for headers, usual in ((source.slide_columns, True), (others, False)):
        found = {}
        blank = pd.Series(True, source.ids.index)  # a later column counts only where the earlier ones are blank
        for header in headers:
            slides = _slides_in(source if blank.all() else source.rows(blank), header, names, usual=usual)
            names_most = 2 * slides.nunique() > min(len(owners), len(source.ids))
            if len(slides) and (usual or (names_most and not _names_other_patients(source, slides))):
                found[header] = slides
                blank &= source.table.text(header) == ""
        if found:
            return _Listing(source, list(found), pd.concat(found.values()))
    return None


def _slides_in(source: PatientRows, header: str, names: SlideNames, *, usual: bool) -> pd.Series:
    """The slide that each cell names. Plain numbers may be counts or measurements that match by chance."""
    text = source.table.text(header)
    if not usual:
        first = next(filter(None, text), "")
        if first.replace(".", "").lstrip("-").isdigit() and name_key(header) != "id":
            return text.iloc[:0]
    slides = text.map({cell: names.find(cell) for cell in text.unique()}).dropna()
    shared = source.ids[slides.index].groupby(slides).nunique().max() > 1
    counts = name_key(header) != "slideid" and shared and (not usual or text[slides.index].str.isdigit().all())
    return text.iloc[:0] if counts else slides


def _names_other_patients(source: PatientRows, slides: pd.Series) -> bool:
    """Where slides are named for their patients, a column of matched controls looks like a column of slides."""
    named_for = slides.map(patient_id)
    return bool((named_for.isin(set(source.ids)) & (named_for != source.ids[slides.index])).any())


def _listed_owners(listings: list[_Listing], recorded: Mapping[str, str | None]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for listing in listings:
        rows = listing.slides.index
        for row, slide_id, patient in zip(rows, listing.slides, listing.source.ids[rows], strict=True):
            if owners.setdefault(slide_id, patient) != patient:
                raise DataError(
                    f'{listing.source.table.name}, row {row}: slide "{slide_id}" is given to both {owners[slide_id]} '
                    f"and {patient}; correct one of them"
                )
            if (by_manifest := recorded[slide_id]) and patient_id(by_manifest) != patient:
                raise DataError(
                    f'slide "{slide_id}" belongs to {patient} by the table, and to {by_manifest} by the manifest '
                    "that it was extracted from; correct one of them"
                )
    return owners


def _refuse_unnamed_slides(table: PatientTable, index: int, slide_counts: Mapping[str, int]) -> None:
    """A rule that picks among a patient's rows cannot pick their slides unless the rows say which those are."""
    whole = table.unfiltered[index]
    rows = whole.ids.value_counts()
    kept_rows = table.sources[index].ids.value_counts()
    thinned = [patient for patient, count in kept_rows.items() if count < rows[patient] and slide_counts[patient] > 1]
    a_row_a_slide = 2 * sum(rows[patient] == slide_counts[patient] for patient in thinned) > len(thinned)
    if thinned and (whole.slide_columns or a_row_a_slide) and not gdc.is_export(whole):
        raise DataError(
            f"--where {table.rules[index]} picks some of the rows of patient {thinned[0]}, but no column of "
            f"{whole.table.name} says which of their {slide_counts[thinned[0]]} slides those are; add a slide_id "
            "column with the slides' ids, or use --include-slides"
        )
