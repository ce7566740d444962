"""From a text file, an archive or a workbook to sheets of text cells."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, examples, suggestion

if TYPE_CHECKING:
    import bs4
else:
    bs4 = deferred("bs4")

MAX_BYTES = 256 * 2**20
HEADER_WITHIN = 50  # rows
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT_FILES = (".csv", ".tsv", ".txt")
ARCHIVES = (".zip", ".gz")

FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FENCE = re.compile(r"\s*(```|~~~)\w*\s*")


@dataclass(frozen=True)
class Sheet:
    """The rows of a text file or of one sheet of a workbook."""

    rows: list[list[str]]
    title: str = ""
    separator: str = ""
    merged: tuple[tuple[int, int, int], ...] = ()  # the column, top row and bottom row of each merged cell


def file_and_sheet(source: str | Path) -> tuple[Path, str | None]:
    """Take apart "study.xlsx#Outcomes". Any other path names a file and no sheet."""
    path = Path(source).expanduser()
    file, _, sheet = path.name.rpartition("#")
    if file.lower().endswith(WORKBOOKS) and not path.exists():
        return path.with_name(file), sheet
    return path, None


def is_table(source: str | Path) -> bool:
    """Whether the name is that of a table, such as "slides.csv", "slides.csv.zip" or "study.xlsx#Slides"."""
    path, _ = file_and_sheet(source)
    if path.suffix.lower() in ARCHIVES:
        path = path.with_suffix("")
    return path.suffix.lower() in (*TEXT_FILES, *WORKBOOKS)


def read_sheets(path: Path, title: str | None = None) -> list[Sheet]:
    """Read the visible sheets of a file, or the one with this `title`."""
    if path.is_dir() or not path.exists():
        raise DataError(f"{path}: {'this is a folder, not a table' if path.is_dir() else 'no such file'}")
    _check_size(path, path.stat().st_size)
    name, data = _unpacked(path)
    _check_size(path, len(data))
    if name.lower().endswith(WORKBOOKS):
        return _workbook_sheets(path, data, title)
    return [_text_sheet(path, data)]


def cell_text(value: Any) -> str:
    """A cell as a user would type it, without the quote that keeps text from being a formula."""
    if isinstance(value, str):
        text = value.strip().strip("\0\u200b\ufeff")
        return text[1:] if text.startswith("'") and FORMULA.match(text) else text
    if pd.isna(value) is True:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{path}: a table may have at most {MAX_BYTES >> 20} MB; keep only the columns that you need")


def _unpacked(path: Path) -> tuple[str, bytes]:
    """The name and contents of a file, or of the one file in an archive. Reading stops just past the limit."""
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        raise DataError(f"{path}: this archive may hold several tables; unpack it and name the ones that you need")
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as unpacking:
                return path.stem, unpacking.read(MAX_BYTES + 1)
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_only_member(path, archive)) as member:
                return member.name, member.read(MAX_BYTES + 1)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path}: this archive cannot be read ({error}); fetch it again, or unpack it") from None
    return path.name, path.read_bytes()


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    # macOS adds a hidden "._" file for each real one.
    names = [name for name in archive.namelist() if not (name.endswith("/") or PurePosixPath(name).name[0] == ".")]
    tables = [name for name in names if name.lower().endswith((*TEXT_FILES, *WORKBOOKS))] or names
    if len(tables) != 1:
        raise DataError(f"{path} holds {examples(tables) or 'no file'}; unpack it and name one table")
    return tables[0]


def _text_sheet(path: Path, data: bytes) -> Sheet:
    text = bs4.UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if text.rstrip("\0").count("\0") > 2:  # a stray one may come from a database
        raise DataError(f'{path}: this is not a table of text; save it as "CSV UTF-8" or as .xlsx')
    lines = io.StringIO(text, newline=None).readlines()
    lines = ["\n" if _FENCE.fullmatch(line) else line for line in lines]

    def regularity(separator: str) -> tuple[int, int]:
        """How many of the first rows split into the same number of cells, and that number."""
        widths = Counter(len(row) for row in csv.reader(lines[:HEADER_WITHIN], delimiter=separator) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    rows: list[list[str]] = []
    try:
        separator = max("\t;,", key=regularity)
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            rows.append([cell_text(cell) for cell in row])
    except csv.Error as error:
        raise DataError(f"{path}, row {len(rows) + 1}: {error}; check that its quotation marks pair up") from None
    return Sheet(rows, separator=separator)


def _workbook_sheets(path: Path, data: bytes, title: str | None) -> list[Sheet]:
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            if title is None:
                titles = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            else:
                titles = [name for name in book.sheet_names if name.casefold() == title.casefold()]
            if not titles:
                hint = suggestion(title or "", book.sheet_names) or f"; the sheets are {examples(book.sheet_names)}"
                raise DataError(f'{path}: no sheet "{title}"{hint}')
            return [_workbook_sheet(book.get_sheet_by_name(name, load_merged_cells=True)) for name in titles]
    except CalamineError as error:
        raise DataError(f"{path}: this workbook cannot be read ({error}); save it again, or as CSV") from None


def _workbook_sheet(sheet: Any) -> Sheet:
    rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    merged = tuple((column, top, bottom) for (top, column), (bottom, _) in sheet.merged_cell_ranges or ())
    return Sheet(rows, sheet.name, merged=merged)
