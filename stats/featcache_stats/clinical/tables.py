"""Reading one table as people save it, and writing one that a spreadsheet opens safely."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from featcache_stats.clinical.cells import folded, is_missing, is_total, looks_numeric, name_key, number
from featcache_stats.clinical.files import FORMULA, HEADER_WITHIN, Sheet, cell_text, file_and_sheet, read_sheets
from featcache_stats.common.errors import DataError, UsageError, examples, suggestion
from featcache_stats.common.files import replacing

log = logging.getLogger(__name__)

IsKey = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    """Cells as text. The index of `cells` is the row number that a spreadsheet would show."""

    name: str
    cells: pd.DataFrame
    separator: str = ""
    row_names: pd.Series | None = None  # a first column without a name, as R and pandas write their index
    aliases: Mapping[str, str] = field(default_factory=dict)  # the header that each further name's key stands for
    other_sheets: tuple["Table", ...] = ()  # a workbook's later sheets that have one of the keys too

    def find(self, *names: str) -> str | None:
        """The header of the first of `names` that the table has, whatever its case and spacing."""
        for name in names:
            key = name_key(name)
            found = [header for header in self.cells.columns if header == name]
            found = found or [header for header in self.cells.columns if name_key(header) == key]
            if len(found) > 1:
                raise DataError(f'{self.name}: {len(found)} columns are named "{name}"; rename all but one')
            if found:
                return found[0]
            if key in self.aliases:
                return self.aliases[key]
        return None

    def text(self, name: str) -> pd.Series:
        """A column as typed, less surrounding spaces."""
        header = self.find(name)
        if header is None:
            raise no_column(name, [self])
        return self.cells[header]

    def stated(self, name: str) -> pd.Series:
        """The cells of a column that hold a value."""
        text = self.text(name)
        return text[~text.isin([cell for cell in text.unique() if is_missing(cell)])]

    def numbers(self, name: str, *, advice: str = "correct it or leave it blank") -> pd.Series:
        """A column as floats, NaN where missing."""
        text = self.stated(name)
        return text.map(self._numbers_by_cell(name, text.unique(), advice)).astype(float).reindex(self.cells.index)

    def locate(self, name: str, value: str) -> str:
        """Say where a value first stands, to begin an error message."""
        text = self.text(name)
        return f'{self.name}, row {text.index[text.map(folded) == folded(value)][0]}, column "{text.name}": "{value}"'

    def rows(self, keep: pd.Series) -> "Table":
        return replace(self, cells=self.cells[keep])

    def without_total(self, key: str) -> "Table":
        """Drop a closing row of totals. Its cell in the column `key`, which names the rows, is no name."""
        last = self.cells.iloc[-1]
        name = self.text(key).iloc[-1]
        labelled = any(map(is_total, last)) and name in ("", str(len(self.cells) - 1))
        if len(self.cells) == 1 or not (is_total(name) or (labelled and not self._is_usual(last))):
            return self
        log.warning("%s: row %d holds totals and is skipped", self.name, last.name)
        return replace(self, cells=self.cells.iloc[:-1])

    def _is_usual(self, row: pd.Series) -> bool:
        """Whether a row's "total" is a value, as of the extent of a gastrectomy."""
        words = [cell for cell in row if cell and not looks_numeric(cell)]
        return len(words) > 1 or bool((self.cells.iloc[:-1] == words[0]).any(axis=None))

    def _numbers_by_cell(self, name: str, cells: Collection[str], advice: str) -> dict[str, float | None]:
        """Read a column's cells with the one decimal mark that suits them all."""
        point = {cell: number(cell, ".") for cell in cells}
        if None not in point.values() and any(number(cell, ",") is None for cell in cells):
            return point
        comma = {cell: number(cell, ",") for cell in cells}
        faults = [[cell for cell, value in reading.items() if value is None] for reading in (point, comma)]
        if all(faults):
            raise DataError(f"{self.locate(name, min(faults, key=len)[0])} is not a number; {advice}")
        if any(faults) or point == comma:
            return comma
        doubtful = next(cell for cell in point if point[cell] != comma[cell])
        return point if self._decimal_mark(name, doubtful) == "." else comma

    def _decimal_mark(self, name: str, doubtful: str) -> str:
        """Settle "1,234" or "1.234" by the rest of the table."""
        cells = set(self.cells.to_numpy().ravel())
        readable = {mark: {cell for cell in cells if number(cell, mark) is not None} for mark in ".,"}
        point, comma = readable["."] - readable[","], readable[","] - readable["."]
        if comma and not point:
            return ","
        if (point and not comma) or self.separator == "," or ("." in doubtful and self.separator != ";"):
            return "."
        raise DataError(
            f"{self.locate(name, doubtful)} may have a decimal mark or a thousands separator; "
            "save the column without thousands separators, or with another number of decimals"
        )


def no_column(name: str, tables: Sequence[Table]) -> DataError:
    """The error for a column that none of the tables has, with the nearest name or the sheet that has it."""
    headers = [header for table in tables for header in table.cells.columns]
    fields = [header.partition(".")[2] for table in tables for header in table.aliases.values()]
    hint = suggestion(name, [*headers, *fields]) or f"; the columns are {examples(headers, 12)}"
    if sheets := [sheet.name for table in tables for sheet in table.other_sheets if sheet.find(name)]:
        hint = f'; another sheet has it, so give "{sheets[0]}"'
    return DataError(f'{", ".join(table.name for table in tables)}: no column "{name}"{hint}')


def read_table(source: Any, *, keys: Iterable[str] | IsKey = ()) -> Table:
    """Read a CSV, TSV or Excel file, which may be zipped, or a DataFrame. "study.xlsx#Outcomes" names a sheet.

    `keys` are names of which the header should hold one, or a test for such a name. They tell the header from
    titles, and pick a workbook's sheet.
    """
    if isinstance(source, pd.DataFrame):
        return _frame_table(source)
    if not isinstance(source, str | Path):
        raise UsageError(f"a table is a file or a pandas DataFrame, not {type(source).__name__}")
    is_key = keys if callable(keys) else _one_of(keys)
    path, title = file_and_sheet(source)
    sheets = read_sheets(path, title)
    first, *later = _data_sheets(sheets, is_key) or sheets[:1]
    others = []
    for sheet in later:
        others.append(_table(f"{path}#{sheet.title}", sheet, _header(sheet, is_key)))
    name = str(path) if title is None else f"{path}#{first.title}"
    return replace(_table(name, first, _header(first, is_key)), other_sheets=tuple(others))


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a CSV file whole or not at all, in which no text can act as a formula. `read_table` undoes the quoting."""
    safe = frame.rename(columns=_defused).map(_defused)
    with replacing(path) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n", encoding="utf-8")


def _defused(value: Any) -> Any:
    formula = isinstance(value, str) and FORMULA.match(value) and number(value, ".") is None
    return f"'{value}" if formula else value


def _one_of(names: Iterable[str]) -> IsKey:
    keys = set(map(name_key, names))
    return lambda header: name_key(header) in keys


def _frame_table(frame: pd.DataFrame) -> Table:
    named_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    row_names = None if named_index else pd.Series(list(map(cell_text, frame.index)), range(2, len(frame) + 2))
    frame = frame.reset_index(drop=not named_index)
    rows = [list(map(cell_text, row)) for row in [frame.columns, *frame.itertuples(index=False, name=None)]]
    return replace(_table("the data frame", Sheet(rows), 0), row_names=row_names)


def _data_sheets(sheets: Sequence[Sheet], is_key: IsKey) -> list[Sheet]:
    """The sheets with a key in their header and rows below it, less any that only explains another's columns."""
    headers = {}
    below_key = {}
    for sheet in sheets:
        header, *body = sheet.rows[_header(sheet, is_key) :] or [[]]
        column = next((index for index, name in enumerate(header) if is_key(name)), None)
        if column is not None and any(map(any, body)):
            headers[sheet.title] = set(map(name_key, filter(None, header)))
            below_key[sheet.title] = {name_key(cell) for row in body[:HEADER_WITHIN] for cell in row[column:][:1]}

    def is_codebook(title: str) -> bool:
        return any(2 * len(names & below_key[title]) >= len(names) for names in headers.values())

    return [sheet for sheet in sheets if sheet.title in headers and (len(headers) == 1 or not is_codebook(sheet.title))]


def _header(sheet: Sheet, is_key: IsKey) -> int:
    """Titles, notes and group names fill few cells; cBioPortal's four description rows begin with "#"."""
    top = sheet.rows[:HEADER_WITHIN]
    filled = [sum(map(bool, row)) for row in top]
    wide = [index for index, count in enumerate(filled) if 2 * count > max(filled)]

    def merit(index: int) -> tuple[bool, bool]:
        return any(map(is_key, top[index])), not top[index][0].startswith("#")

    return max(wide, key=merit, default=0)


def _table(name: str, sheet: Sheet, header: int) -> Table:
    rows = sheet.rows
    for column, top, bottom in sheet.merged:  # a cell merged down a column counts in each row
        for row in rows[top + 1 : bottom + 1] if top > header else ():
            row[column : column + 1] = rows[top][column : column + 1]
    body = {row_number: row for row_number, row in enumerate(rows[header + 1 :], header + 2) if any(row)}
    if not body:
        raise DataError(f"{name}: the table is empty, or has a header and no rows")
    headers = rows[header]
    width = len(headers)
    for row_number, row in body.items():
        if any(row[width:]):
            advice = f'put quotation marks around any value that holds "{sheet.separator}"'
            if all(len(cells) == width + 1 for cells in body.values()):
                advice += ", or, if R wrote the file, write it with row.names = FALSE"
            raise DataError(f"{name}, row {row_number}: {len(row)} cells under {width} column names; {advice}")
    padded = [row[:width] + [""] * (width - len(row)) for row in body.values()]
    cells = pd.DataFrame(padded, index=list(body), columns=headers, dtype=object)
    row_names = None if headers[0] else cells.iloc[:, 0]
    return Table(name, cells.loc[:, list(map(bool, headers))], sheet.separator, row_names)
