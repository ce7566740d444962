"""A manifest: a table with a row for each slide file."""

from dataclasses import dataclass
from pathlib import Path

from featcache_stats.clinical.columns import PATH_NAMES, patient_column
from featcache_stats.clinical.tables import no_column, read_table
from featcache_stats.common.errors import DataError


@dataclass(frozen=True)
class ManifestRow:
    row: int  # as a spreadsheet numbers it
    path: str
    slide_id: str | None
    patient_id: str | None
    mpp: float | None
    has_patient_column: bool


def read_manifest(manifest: Path) -> list[ManifestRow]:
    """Read the cells of a manifest as they are typed; no slide is looked for."""
    table = read_table(manifest, keys=PATH_NAMES)
    path_column = table.find(*PATH_NAMES)
    if path_column is None:
        raise no_column("path", [table])
    table = table.without_total(path_column)
    slide_column = table.find("slide_id")
    patients_column = patient_column(table, plain_id=False)
    slide_ids = table.text(slide_column).to_dict() if slide_column else {}
    patients = table.text(patients_column).to_dict() if patients_column else {}
    scales = table.numbers("mpp").dropna().to_dict() if table.find("mpp") else {}
    rows = []
    for row, path in table.text(path_column).items():
        if not path:
            raise DataError(f"{table.name}, row {row}: the path is blank; fill it in or delete the row")
        slide_id = slide_ids.get(row) or None
        rows.append(ManifestRow(row, path, slide_id, patients.get(row) or None, scales.get(row), bool(patients)))
    return rows
