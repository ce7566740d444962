"""Reading one table as people save it, and writing one that a spreadsheet opens safely."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from featcache_stats.clinical.cells import folded, is_missing, name_key, number
from featcache_stats.common.errors import DataError, UsageError, examples, suggestion
from featcache_stats.common.files import replacing

MAX_BYTES = 256 * 2**20
HEADER_WITHIN = 50  # rows
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls")

_FORMULA = re.compile(r"'*[=+\-@\t\r]")

Rows = list[list[str]]


@dataclass(frozen=True)
class Table:
    """Cells as text. The index of `cells` is the row number that a spreadsheet would show."""

    name: str
    cells: pd.DataFrame
    separator: str = ""

    def find(self, *names: str) -> str | None:
        """The header of the first of `names` that the table has, whatever its case and spacing."""
        for name in names:
            found = [each for each in self.cells.columns if each == name]
            found = found or [each for each in self.cells.columns if name_key(each) == name_key(name)]
            if len(found) > 1:
                raise DataError(f'{self.name}: {len(found)} columns are named "{name}"; rename all but one')
            if found:
                return found[0]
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
        return text[~text.isin([each for each in text.unique() if is_missing(each)])]

    def numbers(self, name: str, *, advice: str = "correct it or leave it blank") -> pd.Series:
        """A column as floats, NaN where missing."""
        text = self.stated(name)
        point, comma = ({each: number(each, mark) for each in text.unique()} for mark in ".,")
        faults = [[each for each, value in reading.items() if value is None] for reading in (point, comma)]
        if all(faults):
            raise DataError(f"{self.locate(name, min(faults, key=len)[0])} is not a number; {advice}")
        if any(faults) or point == comma:
            reading = comma if faults[0] else point
        else:
            doubtful = next(each for each in point if point[each] != comma[each])
            reading = point if self._decimal_mark(name, doubtful) == "." else comma
        return text.map(reading).astype(float).reindex(self.cells.index)

    def locate(self, name: str, value: str) -> str:
        """Say where a value first stands, to begin an error message."""
        text = self.text(name)
        return f'{self.name}, row {text.index[text.map(folded) == folded(value)][0]}, column "{text.name}": "{value}"'

    def rows(self, keep: pd.Series) -> "Table":
        return replace(self, cells=self.cells[keep])

    def _decimal_mark(self, name: str, doubtful: str) -> str:
        """Settle "1,234" or "1.234" by the rest of the table."""
        cells = set(self.cells.to_numpy().ravel())
        readable = {mark: {each for each in cells if number(each, mark) is not None} for mark in ".,"}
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
    headers = [header for table in tables for header in table.cells.columns]
    hint = suggestion(name, headers) or f"; the columns are {examples(headers, 12)}"
    return DataError(f'{", ".join(table.name for table in tables)}: no column "{name}"{hint}')


def read_table(source: Any, *, keys: Iterable[str] = ()) -> Table:
    """Read a CSV, TSV or Excel file, or a DataFrame.

    `keys` are names of which the header should hold one. They tell it from titles, and pick a workbook's sheet.
    """
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=all(name is None or name in source.columns for name in source.index.names))
        rows = [list(map(_cell_text, row)) for row in [frame.columns, *frame.itertuples(index=False, name=None)]]
        return _table("the data frame", rows, header=0)
    if not isinstance(source, str | Path):
        raise UsageError(f"a table is a file or a pandas DataFrame, not {type(source).__name__}")
    path, wanted = Path(source).expanduser(), {name_key(key) for key in keys}
    if path.is_dir() or not path.exists():
        raise DataError(f"{path}: {'this is a folder, not a table' if path.is_dir() else 'no such file'}")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path}: a table may have at most {MAX_BYTES >> 20} MB; keep only the columns that you need")
    if path.suffix.lower() in WORKBOOKS:
        rows, separator = _sheet_rows(path, wanted), ""
    else:
        rows, separator = _text_rows(path)
    return _table(str(path), rows, header=_header(rows, wanted), separator=separator)


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a CSV file whole or not at all, in which no text can act as a formula. `read_table` undoes the quoting."""
    safe = frame.rename(columns=_defused).map(_defused)
    with replacing(path) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n", encoding="utf-8")


def _defused(value: Any) -> Any:
    formula = isinstance(value, str) and _FORMULA.match(value) and number(value, ".") is None
    return f"'{value}" if formula else value


def _cell_text(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip().strip("\0\u200b\ufeff")
        return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
    if pd.isna(value) is True:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _text_rows(path: Path) -> tuple[Rows, str]:
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise DataError(f'{path}: this is not UTF-8 text; save it as "CSV UTF-8" or as .xlsx') from None

    def regularity(separator: str) -> tuple[int, int]:
        """How many of the first rows split into the same number of cells, and that number."""
        widths = Counter(len(row) for row in csv.reader(lines[:HEADER_WITHIN], delimiter=separator) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    rows: Rows = []
    try:
        separator = max("\t;,", key=regularity)
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            rows.append([_cell_text(cell) for cell in row])
    except csv.Error as error:
        raise DataError(f"{path}, row {len(rows) + 1}: {error}; check that its quotation marks pair up") from None
    return rows, separator


def _sheet_rows(path: Path, keys: set[str]) -> Rows:
    """The first sheet that has one of `keys`, or else the first. A cell merged down a column counts in each row."""
    from python_calamine import CalamineError, CalamineWorkbook

    def has_key(sheet: Any) -> bool:
        return any(name_key(str(cell)) in keys for row in sheet.to_python(nrows=HEADER_WITHIN) for cell in row)

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names]
    except CalamineError as error:
        raise DataError(f"{path}: this workbook cannot be read ({error}); save it again, or as CSV") from None
    sheet = next(filter(has_key, sheets), sheets[0])
    rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    header = _header(rows, keys)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1] if top > header else ():
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _header(rows: Rows, keys: set[str]) -> int:
    """Titles, notes and group names fill few cells; cBioPortal's four description rows begin with "#"."""
    top = rows[:HEADER_WITHIN]
    fullest = max(map(_filled, top), default=0)
    wide = [index for index, row in enumerate(top) if 2 * _filled(row) > fullest]

    def merit(index: int) -> tuple[bool, bool]:
        return any(name_key(cell) in keys for cell in top[index]), not top[index][0].startswith("#")

    return max(wide, key=merit, default=0)


def _table(name: str, rows: Rows, *, header: int, separator: str = "") -> Table:
    body = {row_number: row for row_number, row in enumerate(rows[header + 1 :], header + 2) if any(row)}
    if not body:
        raise DataError(f"{name}: the table is empty, or has a header and no rows")
    headers = rows[header]
    width = len(headers)
    for row_number, row in body.items():
        if any(row[width:]):
            raise DataError(
                f"{name}, row {row_number}: {len(row)} cells under {width} column names; "
                f'put quotation marks around any value that holds "{separator}"'
            )
    padded = [row[:width] + [""] * (width - len(row)) for row in body.values()]
    cells = pd.DataFrame(padded, index=list(body), columns=headers, dtype=object)
    return Table(name, cells.loc[:, [bool(each) for each in headers]], separator)
