"""Clinical tables joined to one value a patient, and the count of who was left out and why."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from featcache_stats.clinical import gdc
from featcache_stats.clinical.cells import category_key, folded, looks_numeric, name_key, pick, tcga_site
from featcache_stats.clinical.columns import DOUBTFUL_SITE_NAME, SITE_NAMES
from featcache_stats.clinical.rows import PatientRows, further_sheets, read_rows
from featcache_stats.clinical.rules import WhereRule, match_rows, parse_rule
from featcache_stats.clinical.tables import no_column
from featcache_stats.common.errors import DataError, UsageError, counted, examples

log = logging.getLogger(__name__)

FAILS_RULE = "fails "  # starts the reason of a patient whom --where did not pick
MAX_LEVELS = 20

Exclusions = dict[str, list[str]]  # a reason, and the patients that it removed


@dataclass(frozen=True, eq=False)
class PatientTable:
    """The patients of all the tables. Columns come as Series over `patients`, with NaN or None where missing.

    A column is checked only when it is asked for, so rows may disagree on those that nobody uses.
    """

    sources: tuple[PatientRows, ...]
    excluded: Exclusions
    categorical: tuple[str, ...] = ()
    unfiltered: tuple[PatientRows, ...] = ()  # `sources` before any rule, where there was one
    rules: Mapping[int, str] = field(default_factory=dict)  # the last rule that picked among each source's rows

    @cached_property
    def patients(self) -> pd.Index:
        """Sorted, so that no result depends on the order of the rows."""
        return pd.Index(sorted({patient for source in self.sources for patient in source.ids}), dtype=object)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def describe(self, name: str) -> str:
        """Name a column and its file, to begin an error message."""
        return ", ".join(source.table.name for source, _ in self._holders(name)) + f': column "{name}"'

    def locate(self, name: str, value: str) -> str:
        """Say where a value first stands, to begin an error message."""
        return next(
            source.table.locate(header, value)
            for source, header in self._holders(name)
            if folded(value) in map(folded, source.table.text(header))
        )

    def numbers(self, name: str, *, advice: str = "correct it or leave it blank") -> pd.Series:
        parts = [(source, source.table.numbers(header, advice=advice)) for source, header in self._holders(name)]
        return self._per_patient(name, parts).astype(float)

    def categories(self, name: str) -> pd.Series:
        """A column of categories, each in its most common spelling."""
        parts = [(source, source.table.stated(header)) for source, header in self._holders(name)]
        counts = Counter(cell for _, text in parts for cell in text)
        usual = {category_key(cell): cell for cell in sorted(counts, key=lambda cell: (counts[cell], cell))}
        spelling = {cell: " ".join(usual[category_key(cell)].split()) for cell in counts}
        return self._per_patient(name, [(source, text.map(spelling)) for source, text in parts]).astype(object)

    def is_categorical(self, name: str) -> bool:
        if name_key(name) in map(name_key, self.categorical):
            return True
        declared = {match for column in self.categorical for match in self._matches(column) if match[0].table.aliases}
        return not declared.isdisjoint(self._matches(name))

    def variable(self, name: str) -> pd.Series:
        """A column as floats if it is mostly numbers and not declared categorical, or else as categories."""
        if self.is_categorical(name):
            return self.categories(name)
        cells = [cell for source, header in self._holders(name) for cell in source.table.stated(header)]
        numeric = set(filter(looks_numeric, set(cells)))
        if 2 * sum(cell in numeric for cell in cells) > len(cells) or len(numeric) > MAX_LEVELS:
            return self.numbers(name, advice=f'correct it, leave it blank, or give --categorical "{name}"')
        return self.categories(name)

    def sites(self, name: str | None = None) -> pd.Series | None:
        """Each patient's site from the column `name`, else from their barcode, else from a column of a usual name."""
        if name:
            return self.categories(name)
        by_barcode = pd.Series(map(tcga_site, self.patients), self.patients, dtype=object)
        if column := self._site_column():
            log.info("The sites are those of %s", self.site_origin())
            return self.categories(column).where(by_barcode.isna(), by_barcode)
        if advice := self.site_advice():
            log.info("%s", advice)
        return by_barcode if by_barcode.notna().any() else None

    def site_origin(self, name: str | None = None) -> str | None:
        """Say where `sites` takes the sites from, such as 'the column "Hospital"'."""
        origins = ["the TCGA barcodes"] if not name and any(map(tcga_site, self.patients)) else []
        if column := name or self._site_column():
            origins.append(f'the column "{column}"')
        return " and ".join(origins) or None

    def site_advice(self) -> str | None:
        """A sentence about a column that may hold hospitals or parts of the body, where no other gives the sites."""
        if self.site_origin() or not self.has(DOUBTFUL_SITE_NAME):
            return None
        _, header = self._matches(DOUBTFUL_SITE_NAME)[0]
        return f'The column "{header}" is not taken for the hospital; if that is what it holds, give --site "{header}".'

    def lacking(self, name: str, patients: Iterable[str]) -> Exclusions:
        """Say why `patients` have no value in a column: they are not in its table, or the cell is empty."""
        sources = [source for source, _ in self._holders(name)]
        listed = {patient for source in sources for patient in source.ids}
        absent = "not in " + " or ".join(Path(source.table.name).name for source in sources)
        reasons: Exclusions = {}
        for patient in patients:
            reasons.setdefault(f'no value for "{name}"' if patient in listed else absent, []).append(patient)
        return reasons

    def only(self, patients: Iterable[str], reason: str = "not analysed") -> "PatientTable":
        """Keep `patients`, and count the others under `reason`."""
        kept = set(patients)
        gone = [patient for patient in self.patients if patient not in kept]
        sources = tuple(source.rows(source.ids.isin(kept)) for source in self.sources)
        return replace(self, sources=sources, excluded=merged(self.excluded, {reason: gone}))

    def where(self, rule: WhereRule) -> "PatientTable":
        """Keep the rows that meet `rule`, whose values must occur somewhere in the table before any rule.

        A patient with no value, or with no row in the column's table, equals NA and differs from anything else.
        """
        unfiltered = self.unfiltered or self.sources
        named = set() if rule.compares else replace(self, sources=unfiltered)._named(rule.column, rule.operand)
        keeps_unknown = ("" in named) != rule.negated
        passed: set[str] = set()
        failed: set[str] = set()
        picked: dict[PatientRows, PatientRows] = {}
        for source, header in self._holders(rule.column):
            matches = match_rows(rule, source, header, named)
            has_kept_row = source.ids.isin(set(source.ids[matches.kept]))
            passed.update(source.ids[matches.known & matches.kept])
            failed.update(source.ids[matches.known & ~has_kept_row])
            picked[source] = source.rows(matches.kept | ~has_kept_row)
        if disputed := passed & failed:
            where = self.describe(rule.column)
            raise DataError(f"{where} differs for patient {min(disputed)}; {self._qualify(rule.column)}")
        unknown = set(self.patients) - passed - failed
        kept = passed | unknown if keeps_unknown else passed
        if not kept:
            raise DataError(f"--where {rule.text} leaves no patient")
        if rule.negated and keeps_unknown and unknown:
            patients = counted(len(unknown), "patient")
            log.info('--where %s keeps %s with no value; add ",NA" to drop them', rule.text, patients)
        lacking = self.lacking(rule.column, sorted(unknown - kept))
        excluded = merged(self.excluded, {FAILS_RULE + rule.text: sorted(failed)}, lacking)
        rules = {index: rule.text for index, source in enumerate(self.sources) if source in picked}
        sources = [picked.get(source, source) for source in self.sources]
        sources = [source.rows(source.ids.isin(kept)) for source in sources]
        return PatientTable(tuple(sources), excluded, self.categorical, unfiltered, {**self.rules, **rules})

    def headers(self, name: str) -> list[str]:
        """The headers that a name stands for, one for each table that has the column."""
        return [header for _, header in self._holders(name)]

    def _site_column(self) -> str | None:
        """The column of a usual name for the site, unless every patient has a TCGA barcode."""
        if all(map(tcga_site, self.patients)):
            return None
        return next((self.headers(name)[0] for name in SITE_NAMES if self.has(name)), None)

    def _named(self, name: str, typed: str) -> set[str]:
        holders = self._holders(name)
        values = {cell for source, header in holders for cell in source.table.text(header)}
        if all(header == source.id_column for source, header in holders):  # ids are compared as typed
            wanted = set(map(str.strip, typed.split(",")))
            if wanted <= values:
                return wanted
        return pick(typed, {*values, ""}, context=self.describe(name))

    def _matches(self, name: str) -> list[tuple[PatientRows, str]]:
        found = [(source, header) for source in self.sources if (header := source.table.find(name))]
        file, _, column = name.partition(":")
        named = [source for source in self.sources if file in (_file(source).name, _file(source).stem)]
        return found or [(source, header) for source in named if (header := source.table.find(column))]

    def _holders(self, name: str) -> list[tuple[PatientRows, str]]:
        """The tables with the column. Where they describe the same patients, "grade" is preferred to "GRADE"."""
        found = self._matches(name)
        if not found:
            raise no_column(name, [source.table for source in self.sources])
        if len(found) == 1:
            return found
        as_typed = [source for source, header in found if name in (header, header.partition(".")[2])]
        covered = {patient for source in as_typed for patient in source.ids}
        return [(source, header) for source, header in found if source in as_typed or covered.isdisjoint(source.ids)]

    def _qualify(self, name: str) -> str:
        source, _ = self._holders(name)[0]
        return f'choose a table, as in "{_file(source).name}:{name}"'

    def _per_patient(self, name: str, parts: Sequence[tuple[PatientRows, pd.Series]]) -> pd.Series:
        first: dict[str, tuple[Any, str, int]] = {}
        for source, values in parts:
            stated = values.dropna()
            file = source.table.name
            for row, patient, value in zip(stated.index, source.ids[stated.index], stated, strict=True):
                other, other_file, other_row = first.setdefault(patient, (value, file, row))
                if other != value:
                    advice = "correct it or pick rows with --where" if other_file == file else self._qualify(name)
                    raise DataError(
                        f'patient {patient} has two values for "{name}": {other} ({other_file}, row {other_row}) and '
                        f"{value} ({file}, row {row}); {advice}, or, if these are two people, give each their own id"
                    )
        by_patient = {patient: value for patient, (value, _, _) in first.items()}
        return pd.Series(by_patient, name=name, dtype=object).reindex(self.patients)


def merged(*exclusions: Mapping[str, Sequence[str]]) -> Exclusions:
    """Combine exclusions in order, leaving out reasons that removed nobody."""
    combined: Exclusions = {}
    for reasons in exclusions:
        for reason, patients in reasons.items():
            if len(patients):
                combined.setdefault(reason, []).extend(patients)
    return combined


def join_tables(
    tables: Sequence[Any], *, id: Sequence[str] = (), where: Sequence[str] = (), categorical: Sequence[str] = ()
) -> PatientTable:
    """Read files or DataFrames, join them on the patient, and keep the rows that meet every rule of `where`."""
    if not tables:
        raise UsageError("--table is required")
    paired = len(id) == len(tables)
    given = [read_rows(source, [id[index]] if paired else id) for index, source in enumerate(tables)]
    given = gdc.with_last_visits(list(map(gdc.with_field_names, given)))
    for index, source in enumerate(given[1:], 1):
        _check_joins(source, [*given[:index], *given[index + 1 :]])
    sheets = [sheet for source in given for sheet in further_sheets(source, {other.table.name for other in given})]
    joined = PatientTable((*given, *sheets), {}, tuple(categorical))
    for name in (*id, *categorical):
        joined.describe(name)  # refuses a misspelt name
    rules = [parse_rule(text, joined.has) for text in where]
    about_diagnoses = [rule for rule in rules if any(map(gdc.picks_diagnoses, joined.headers(rule.column)))]
    for rule in about_diagnoses:
        joined = joined.where(rule)
    primary = [gdc.with_primary_diagnosis(source, picked=bool(about_diagnoses)) for source in joined.sources]
    joined = replace(joined, sources=tuple(primary), unfiltered=joined.unfiltered or joined.sources)
    for rule in rules:
        if rule not in about_diagnoses:
            joined = joined.where(rule)
    return joined


class TableRequest(Protocol):
    """Anything that holds the arguments of `join_tables`."""

    @property
    def table(self) -> Sequence[Any]: ...
    @property
    def id(self) -> Sequence[str]: ...
    @property
    def where(self) -> Sequence[str]: ...
    @property
    def categorical(self) -> Sequence[str]: ...


def read_patients(request: TableRequest) -> PatientTable:
    """Call `join_tables` with the arguments that a command was given."""
    return join_tables(request.table, id=request.id, where=request.where, categorical=request.categorical)


def _file(source: PatientRows) -> Path:
    return Path(source.table.name)


def _check_joins(source: PatientRows, others: Sequence[PatientRows]) -> None:
    """Tables with the same columns may hold different patients; any others must share some."""

    def columns(rows: PatientRows) -> set[str]:
        return {name_key(header) for header in rows.table.cells.columns if header != rows.id_column}

    if not any(source.ids.isin(set(other.ids)).any() or columns(source) & columns(other) for other in others):
        raise DataError(
            f"{source.table.name} ({examples(source.ids.unique(), 3)}) and {others[0].table.name} "
            f"({examples(others[0].ids.unique(), 3)}) have no patient in common; check the ids, or give --id"
        )
