"""A table's rows, each with its patient."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from featcache_stats.clinical.cells import name_key, patient_id
from featcache_stats.clinical.columns import names_patients, patient_column, slide_columns, warn_of_shared_patients
from featcache_stats.clinical.tables import Table, no_column, read_table
from featcache_stats.common.errors import DataError, counted, examples

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PatientRows:
    """A table and the patient of each of its rows."""

    table: Table
    id_column: str
    ids: pd.Series

    def rows(self, keep: pd.Series) -> "PatientRows":
        return replace(self, table=self.table.rows(keep), ids=self.ids[keep])

    def with_column(self, header: str, text: pd.Series) -> "PatientRows":
        """Replace or add a column."""
        return replace(self, table=replace(self.table, cells=self.table.cells.assign(**{header: text})))

    @cached_property
    def slide_columns(self) -> list[str]:
        return slide_columns(self.table, self.id_column)

    @property
    def subjects(self) -> pd.Series:
        """A number for what each row describes: a slide where the table names slides, and else a patient."""
        names = [self.ids, *map(self.table.text, self.slide_columns)]
        return self.ids.groupby(names).ngroup()


def read_rows(source: Any, id_names: Sequence[str] = ()) -> PatientRows:
    """Read a table whose patient column has one of `id_names` or a usual name."""
    keys = set(map(name_key, id_names))
    table = read_table(source, keys=lambda header: name_key(header) in keys or names_patients(header))
    return patient_rows(table, id_names)


def patient_rows(table: Table, id_names: Sequence[str] = ()) -> PatientRows:
    """Find a table's patient column, and skip the rows that name nobody."""
    if column := table.find(*id_names):
        warn_of_shared_patients(table, column)
    else:
        column = patient_column(table)
    if column is None:
        if id_names:
            raise no_column(id_names[-1], [table])
        raise DataError(f"{table.name}: which column of {examples(table.cells.columns)} is the patient? Give --id COL")
    table = table.without_total(column)
    ids = table.text(column).map(patient_id)
    nobody = ids == ""
    if nobody.all():
        raise DataError(f'{table.name}: column "{column}" names no patient; fill it in, or name another with --id')
    if nobody.any():
        log.warning("%s: rows that name no patient are skipped: %s", table.name, examples(ids.index[nobody]))
    return PatientRows(table, column, ids).rows(~nobody)


def further_sheets(first: PatientRows, named: Collection[str]) -> list[PatientRows]:
    """The columns that a workbook's later sheets add about the patients of its first.

    A sheet of other patients may be another cohort, or those who were excluded, so it is read only if it is `named`.
    """
    patients = set(first.ids)
    sheets = []
    for table in first.table.other_sheets:
        column = table.find(first.id_column) or next(filter(names_patients, table.cells.columns), None)
        if table.name in named or column is None or not any(table.text(column)):
            continue
        sheet = patient_rows(table, [column])
        if others := set(sheet.ids) - patients:
            log.warning(
                "%s has %s whom the first sheet lacks, and they are not read; to add them, give it as a --table too",
                *(f'"{table.name}"', counted(len(others), "patient")),
            )
        new = [header == column or not first.table.find(header) for header in sheet.table.cells.columns]
        sheet = replace(sheet, table=replace(sheet.table, cells=sheet.table.cells.loc[:, new]))
        if sum(new) > 1 and not patients.isdisjoint(sheet.ids):
            sheets.append(sheet.rows(sheet.ids.isin(patients)))
    return sheets
