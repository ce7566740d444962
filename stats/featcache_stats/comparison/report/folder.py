"""The folder of a comparison, in which only an earlier comparison's own files are ever replaced."""

import re
from collections.abc import Iterable
from pathlib import Path

from featcache_stats.common.errors import DataError
from featcache_stats.common.outputs import OutputKind
from featcache_stats.comparison.reference import RECORD, Reference

REPORT = "report.html"
MAIN_TABLE = "comparison.csv"
MANUSCRIPT = "manuscript"
SUBFOLDERS = ("tables", "figures", MANUSCRIPT)
OWN_FILE = re.compile(rf"report\.html|comparison\.csv|({'|'.join(SUBFOLDERS)})/[\w-]+\.\w+")


def _record_in(out: Path) -> Reference | None:
    try:
        return Reference.read(out)
    except DataError:
        return None


def _listed_by_version_1(path: Path) -> bool:
    """That version left no receipts, but its record names its files."""
    for out in path.parents[:2]:
        record = _record_in(out)
        if record and record.format_version == 1 and path.relative_to(out).as_posix() in (RECORD, *record.files):
            return True
    return False


COMPARISON = OutputKind("part of a comparison", recognise=_listed_by_version_1)


def check(out: Path, names: Iterable[str] = (RECORD, REPORT, MAIN_TABLE, "tables/cohort.csv")) -> None:
    """Refuse a folder in which these files would replace something else."""
    if out.exists() and not out.is_dir():
        raise DataError(f"{out}: --out must be a folder, and this is a file")
    COMPARISON.check(*(out / name for name in names), root=out)


def clear(out: Path) -> None:
    """Remove the earlier comparison's files, except for its record and those that have been changed since."""
    if record := _record_in(out):
        COMPARISON.remove(*(out / name for name in record.files if OWN_FILE.fullmatch(name)), root=out)
