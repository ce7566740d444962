"""Clinical tables joined to one value a patient, and the count of who was left out and why."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from featcache_stats.api import TableOptions
from featcache_stats.clinical.cells import (
    category_key,
    folded,
    is_missing,
    looks_numeric,
    name_key,
    patient_id,
    pick,
    tcga_site,
)
from featcache_stats.clinical.tables import Table, no_column, read_table
from featcache_stats.common.errors import DataError, UsageError, counted, examples

log = logging.getLogger(__name__)

# In order of preference: GDC's case_id is a UUID, which no slide is named for.
ID_NAMES = (
    "patient_id", "bcr_patient_barcode", "case_submitter_id", "cases.submitter_id", "submitter_id", "patient",
    "case_id", "subject_id", "participant_id", "id",
)  # fmt: skip
SITE_NAMES = ("tissue_source_site", "hospital", "institution", "center", "centre", "site", "site_id")
MAX_LEVELS = 20

Exclusions = dict[str, list[str]]  # a reason, and the patients that it removed


@dataclass(frozen=True, eq=False)
class PatientRows:
    """A table and the patient of each of its rows."""

    table: Table
    id_column: str
    ids: pd.Series

    def rows(self, keep: pd.Series) -> "PatientRows":
        return replace(self, table=self.table.rows(keep), ids=self.ids[keep])


def read_rows(source: Any, id_names: Sequence[str] = ()) -> PatientRows:
    """Read a table whose patient column has one of `id_names` or a usual name."""
    table = read_table(source, keys=[*id_names, *ID_NAMES])
    column = table.find(*id_names, *ID_NAMES)
    if column is None:
        if id_names:
            raise no_column(id_names[-1], [table])
        raise DataError(f"{table.name}: which column of {examples(table.cells.columns)} is the patient? Give --id COL")
    ids = table.text(column).map(patient_id)
    nobody = ids == ""
    nobody.iloc[-1] |= folded(ids.iloc[-1]) in ("total", "totals", "grand total", "sum", "mean", "average")
    if nobody.all():
        raise DataError(f'{table.name}: column "{column}" names no patient; fill it in, or name another with --id')
    if nobody.any():
        log.warning("%s: rows that name no patient are skipped: %s", table.name, examples(ids.index[nobody]))
    return PatientRows(table, column, ids).rows(~nobody)


@dataclass(frozen=True, eq=False)
class PatientTable:
    """The patients of all the tables. Columns come as Series over `patients`, with NaN or None where missing.

    A column is checked only when it is asked for, so rows may disagree on those that nobody uses.
    """

    sources: tuple[PatientRows, ...]
    excluded: Exclusions
    categorical: tuple[str, ...] = ()

    @cached_property
    def patients(self) -> pd.Index:
        """Sorted, so that no result depends on the order of the rows."""
        return pd.Index(sorted({each for source in self.sources for each in source.ids}), dtype=object)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def describe(self, name: str) -> str:
        """Name a column and its file, to begin an error message."""
        return ", ".join(source.table.name for source, _ in self._holders(name)) + f': column "{name}"'

    def locate(self, name: str, value: str) -> str:
        tables = [(source.table, header) for source, header in self._holders(name)]
        return next(each.locate(at, value) for each, at in tables if folded(value) in map(folded, each.text(at)))

    def numbers(self, name: str, *, advice: str = "correct it or leave it blank") -> pd.Series:
        parts = [(source, source.table.numbers(header, advice=advice)) for source, header in self._holders(name)]
        return self._one_each(name, parts).astype(float)

    def categories(self, name: str) -> pd.Series:
        """A column of categories, each in its most common spelling."""
        parts = [(source, source.table.stated(header)) for source, header in self._holders(name)]
        counts = Counter(each for _, text in parts for each in text)
        usual = {category_key(each): each for each in sorted(counts, key=lambda each: (counts[each], each))}
        spelling = {each: " ".join(usual[category_key(each)].split()) for each in counts}
        return self._one_each(name, [(source, text.map(spelling)) for source, text in parts]).astype(object)

    def is_categorical(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.categorical)

    def variable(self, name: str) -> pd.Series:
        """A column as floats if it is mostly numbers and not declared categorical, or else as categories."""
        if self.is_categorical(name):
            return self.categories(name)
        cells = [each for source, header in self._holders(name) for each in source.table.stated(header)]
        numeric = {each for each in set(cells) if looks_numeric(each)}
        if 2 * sum(each in numeric for each in cells) > len(cells) or len(numeric) > MAX_LEVELS:
            return self.numbers(name, advice=f'correct it, leave it blank, or give --categorical "{name}"')
        return self.categories(name)

    def sites(self, name: str | None = None) -> pd.Series | None:
        """Each patient's site from the column `name`, else from TCGA barcodes, else from a column of a usual name."""
        if name is None and any(map(tcga_site, self.patients)):
            return pd.Series(map(tcga_site, self.patients), self.patients, dtype=object)
        name = name or next(filter(self.has, SITE_NAMES), None)
        return self.categories(name) if name else None

    def slides(self) -> dict[str, str]:
        """The patient of each slide in the column `slide_id`, if there is one."""
        owners: dict[str, str] = {}
        for source, header in self._matches("slide_id"):
            for slide, patient in zip(source.table.text(header), source.ids, strict=True):
                if slide and owners.setdefault(slide, patient) != patient and not is_missing(slide):
                    raise DataError(f"{self.locate(header, slide)} is given to both {owners[slide]} and {patient}")
        return owners

    def lacking(self, name: str, patients: Iterable[str]) -> Exclusions:
        """Say why `patients` have no value in a column: they are not in its table, or the cell is empty."""
        sources = [source for source, _ in self._holders(name)]
        listed = {each for source in sources for each in source.ids}
        absent = "not in " + " or ".join(Path(source.table.name).name for source in sources)
        reasons: Exclusions = {}
        for patient in patients:
            reasons.setdefault(f'no value for "{name}"' if patient in listed else absent, []).append(patient)
        return reasons

    def only(self, patients: Iterable[str], reason: str = "not analysed") -> "PatientTable":
        """Keep `patients`, and count the others under `reason`."""
        kept = set(patients)
        gone = [each for each in self.patients if each not in kept]
        sources = tuple(source.rows(source.ids.isin(kept)) for source in self.sources)
        return replace(self, sources=sources, excluded=merged(self.excluded, {reason: gone}))

    def where(self, rule: str, whole: "PatientTable") -> "PatientTable":
        """Keep the rows that meet `rule`, whose values must occur somewhere in the `whole` table.

        A patient with no value, or with no row in the column's table, equals NA and differs from anything else.
        """
        name, negated, typed = _parse_rule(rule)
        named = whole._named(name, typed)
        keeps_unknown = ("" in named) != negated
        passed: set[str] = set()
        failed: set[str] = set()
        dropped: dict[PatientRows, pd.Series] = {}
        for source, header in self._holders(name):
            text = source.table.text(header)
            known = (text.isin(named) & (text != "")) | text.index.isin(source.table.stated(header).index)
            meets = (text.isin(named) != negated).where(known, keeps_unknown)
            some_meet = source.ids.isin(set(source.ids[meets]))
            passed.update(source.ids[known & meets])
            failed.update(source.ids[known & ~some_meet])
            dropped[source] = some_meet & ~meets
        if passed & failed:
            raise DataError(f"{self.describe(name)} differs for patient {min(passed & failed)}; {self._qualify(name)}")
        unknown = set(self.patients) - passed - failed
        kept = passed | unknown if keeps_unknown else passed
        if not kept:
            raise DataError(f"--where {rule} leaves no patient")
        if negated and keeps_unknown and unknown:
            log.info(
                '--where %s keeps %s with no value; add ",NA" to drop them', rule, counted(len(unknown), "patient")
            )
        reasons = merged(self.excluded, {f"fails {rule}": sorted(failed)}, self.lacking(name, sorted(unknown - kept)))
        sources = tuple(each.rows(each.ids.isin(kept) & ~dropped.get(each, each.ids.isna())) for each in self.sources)
        return replace(self, sources=sources, excluded=reasons)

    def _named(self, name: str, typed: str) -> set[str]:
        holders = self._holders(name)
        values = {each for source, header in holders for each in source.table.text(header)}
        if all(header == source.id_column for source, header in holders):  # ids are compared as typed
            wanted = {each.strip() for each in typed.split(",")}
            if wanted <= values:
                return wanted
        return pick(typed, {*values, ""}, context=self.describe(name))

    def _matches(self, name: str) -> list[tuple[PatientRows, str]]:
        found = [(source, header) for source in self.sources if (header := source.table.find(name))]
        file, _, column = name.partition(":")
        named = [each for each in self.sources if file in (Path(each.table.name).name, Path(each.table.name).stem)]
        return found or [(source, header) for source in named if (header := source.table.find(column))]

    def _holders(self, name: str) -> list[tuple[PatientRows, str]]:
        """The tables with the column. Where they describe the same patients, "grade" is preferred to "GRADE"."""
        found = self._matches(name)
        if not found:
            raise no_column(name, [source.table for source in self.sources])
        if len(found) == 1:
            return found
        exact = {each for source, header in found if header == name for each in source.ids}
        return [(source, header) for source, header in found if header == name or exact.isdisjoint(source.ids)]

    def _qualify(self, name: str) -> str:
        return f'choose a table, as in "{Path(self._holders(name)[0][0].table.name).name}:{name}"'

    def _one_each(self, name: str, parts: Sequence[tuple[PatientRows, pd.Series]]) -> pd.Series:
        first: dict[str, tuple[Any, str, int]] = {}
        for source, values in parts:
            stated, file = values.dropna(), source.table.name
            for row, patient, value in zip(stated.index, source.ids[stated.index], stated, strict=True):
                other, other_file, other_row = first.setdefault(patient, (value, file, row))
                if other != value:
                    advice = "correct it or pick rows with --where" if other_file == file else self._qualify(name)
                    raise DataError(
                        f'patient {patient} has two values for "{name}": {other} ({other_file}, row {other_row}) and '
                        f"{value} ({file}, row {row}); {advice}, or, if these are two people, give each their own id"
                    )
        return pd.Series({patient: each[0] for patient, each in first.items()}, name=name, dtype=object).reindex(
            self.patients
        )


def merged(*exclusions: Mapping[str, Sequence[str]]) -> Exclusions:
    """Combine exclusions in order, leaving out reasons that removed nobody."""
    combined: Exclusions = {}
    for each in exclusions:
        for reason, patients in each.items():
            if len(patients):
                combined.setdefault(reason, []).extend(patients)
    return combined


def read_patients(options: TableOptions) -> PatientTable:
    """Read and join `options.table`, and apply `options.where`."""
    if not options.table:
        raise UsageError("--table is required")
    paired = len(options.id) == len(options.table)
    sources = tuple(
        read_rows(each, [options.id[index]] if paired else options.id) for index, each in enumerate(options.table)
    )
    whole = PatientTable(sources, {}, tuple(options.categorical))
    for name in (*options.id, *options.categorical):
        whole.describe(name)  # refuses a misspelt name
    for index, source in enumerate(sources[1:], 1):
        _check_joins(source, [*sources[:index], *sources[index + 1 :]])
    table = whole
    for rule in options.where:
        table = table.where(rule, whole)
    return table


def _parse_rule(rule: str) -> tuple[str, bool, str]:
    """The column, whether the rule is negated, and the values."""
    parsed = re.fullmatch(r"(.*?[^<>!\s])\s*(!=|==?)(.*)", rule.strip(), re.DOTALL)
    if not parsed:
        raise UsageError(f'--where "{rule}": write COL=VALUE, COL=A,B or COL!=A')
    return parsed[1], parsed[2] == "!=", parsed[3]


def _check_joins(source: PatientRows, others: Sequence[PatientRows]) -> None:
    """Tables with the same columns may hold different patients; any others must share some."""

    def columns(rows: PatientRows) -> set[str]:
        return {name_key(each) for each in rows.table.cells.columns if each != rows.id_column}

    if not any(source.ids.isin(set(each.ids)).any() or columns(source) & columns(each) for each in others):
        raise DataError(
            f"{source.table.name} ({examples(source.ids.unique(), 3)}) and {others[0].table.name} "
            f"({examples(others[0].ids.unique(), 3)}) have no patient in common; check the ids, or give --id"
        )
