"""The folder of a comparison, in which only an earlier comparison's own files are ever replaced."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.comparison.reference import RECORD, Reference

REPORT = "report.html"
MAIN_TABLE = "comparison.csv"
OWN_FILE = re.compile(r"report\.html|comparison\.csv|tables/[\w-]+\.csv|figures/[\w-]+\.svg")


def earlier_files(out: Path, reference: Path | None) -> list[Path]:
    """Refuse a folder in which a comparison could overwrite something else, and list what it will replace."""
    if reference is not None and out.resolve() == reference.resolve():
        raise UsageError("--out is the --reference itself; give the external cohort's comparison another folder")
    if out.exists() and not out.is_dir():
        raise DataError(f"{out}: --out must be a folder, and this is a file")
    if (out / RECORD).exists():
        return [out / name for name in Reference.read(out).files if OWN_FILE.fullmatch(name)]
    for name in (REPORT, MAIN_TABLE, "tables", "figures"):
        if (out / name).exists():
            raise DataError(f"{out / name} is not part of a comparison and could be overwritten; choose another --out")
    return []


def require_free(out: Path, names: Iterable[str], earlier: Sequence[Path]) -> None:
    for path in (out / name for name in names):
        if path.exists() and path not in earlier:
            raise DataError(f"{path} is not part of the earlier comparison; move it, or choose another --out")


def figure_files(names: Iterable[str]) -> list[str]:
    """A safe, distinct file name for each figure."""
    stems: list[str] = []
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
        stems.append(stem if stem not in stems else f"{stem}_{len(stems)}")
    return [f"figures/{stem}.svg" for stem in stems]
