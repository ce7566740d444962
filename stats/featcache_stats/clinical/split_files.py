"""Split files, in featcache's layouts and in those of CLAM, SurvPath and Patho-Bench."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from featcache_stats.clinical.cells import YES_NO, folded, name_key, patient_id
from featcache_stats.clinical.columns import names_patients, slide_columns
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.clinical.rows import PatientRows, patient_rows
from featcache_stats.clinical.slides import SlideNames
from featcache_stats.clinical.tables import Table, read_table
from featcache_stats.common.errors import DataError, examples

log = logging.getLogger(__name__)

ROLES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "validation": "validation", "valid": "validation", "val": "validation", "tune": "validation",
}  # fmt: skip
_ROLE_COLUMNS = ("role", "set", "subset")
_GROUP_COLUMNS = ("split", "fold")
_NUMBERED_COLUMN = re.compile(r"(fold|split)\d+")
_NUMBERED_FILE = re.compile(r"splits?_(\d+)\.[ct]sv")


@dataclass(frozen=True, eq=False)
class SplitFile:
    """Either each split's `roles` or the `folds` to rotate, as Series indexed by the patients who take part."""

    name: str
    roles: Sequence[pd.Series] = ()
    folds: pd.Series | None = None


@dataclass(frozen=True, eq=False)
class _Cohort:
    """The patients to be split and the patient of each slide, since a split file may list either."""

    patients: Collection[str]
    slides: Mapping[str, str]

    def identify(self, name: str, ids: pd.Series, *, slides_only: bool = False) -> pd.Series:
        """The patient of each id, without those who are not in the cohort."""
        patients = set(self.patients)
        names = SlideNames(self.slides)
        # pandas writes the id 12 as "12.0" in a column that it pads with blanks.
        as_patients = ids.map(patient_id).map(lambda text: text if text in patients else text.removesuffix(".0"))
        as_patients = as_patients[as_patients.isin(patients) & (not slides_only)]
        as_slides = ids.map(names.find).map(dict(self.slides))
        as_slides = as_slides[as_slides.isin(patients)]
        if as_patients.empty and as_slides.empty:
            raise DataError(f"{name} has {examples(ids.unique(), 3)}, and the cohort has {examples(self.patients, 3)}")
        if len(as_patients) == len(as_slides) and not as_patients.equals(as_slides):
            raise DataError(f"{name}: the ids could be patients or slides; list them under patient_id, with a role")
        return as_slides if len(as_slides) > len(as_patients) else as_patients


def read_split_file(
    source: Any, patients: Collection[str], *, slides: Mapping[str, str], id_names: Sequence[str] = ()
) -> SplitFile:
    """Read a split file, or a folder of `splits_0.csv`, `splits_1.csv` and so on. `slides` has each slide's patient."""
    cohort = _Cohort(patients, slides)
    if not isinstance(source, str | Path) or not (folder := Path(source).expanduser()).is_dir():
        return _read_file(source, cohort, id_names)
    numbered = {int(name[1]): path for path in folder.iterdir() if (name := _NUMBERED_FILE.fullmatch(path.name))}
    files = [_read_file(numbered[number], cohort, id_names) for number in sorted(numbered)]
    if not files or not all(file.roles for file in files):
        raise DataError(f"{folder}: a folder of splits has splits_0.csv, splits_1.csv and so on, each with its roles")
    return SplitFile(str(folder), [roles for file in files for roles in file.roles])


def _read_file(source: Any, cohort: _Cohort, id_names: Sequence[str]) -> SplitFile:
    keys = set(map(name_key, [*id_names, *_ROLE_COLUMNS, *_GROUP_COLUMNS, *ROLES]))
    table = read_table(source, keys=lambda header: name_key(header) in keys or names_patients(header))
    role = table.find(*_ROLE_COLUMNS)
    group = table.find(*_GROUP_COLUMNS)
    if role is None and table.find("train", "training"):
        return SplitFile(table.name, [_from_role_columns(table, cohort, id_names)])
    listed = _listed(table, cohort, id_names)
    if role and group:
        names = listed.table.text(group)
        return SplitFile(table.name, [_roles(listed.rows(names == name), role) for name in names.unique()])
    if group and not any(folded(cell) in ROLES for cell in listed.table.stated(group)):
        return SplitFile(table.name, folds=PatientTable((listed,), {}).variable(group).dropna())
    numbered = [header for header in table.cells.columns if _NUMBERED_COLUMN.fullmatch(name_key(header))]
    columns = [str(role or group)] if role or group else numbered
    if not columns:
        raise DataError(
            f'{table.name}: give each patient a "role" (train, validation or test) or a "fold", '
            "or list ids in the columns train, val and test"
        )
    return SplitFile(table.name, [_roles(listed, column) for column in columns])


def _listed(table: Table, cohort: _Cohort, id_names: Sequence[str]) -> PatientRows:
    """The rows about the cohort, by their patient column, their slides, or a first column without a name."""
    slides = slide_columns(table, "")
    given = [name for name in id_names if table.find(name)]
    has_patients = given or any(map(names_patients, table.cells.columns))
    if not has_patients and slides:
        return _identified(table, cohort.identify(table.name, table.text(slides[0]), slides_only=True))
    if not has_patients and table.row_names is not None:
        return _identified(table, cohort.identify(table.name, table.row_names))
    listed = patient_rows(table, given)
    known = listed.ids.isin(cohort.patients)
    if known.any() and name_key(listed.id_column) != "id":
        return listed.rows(known)
    if slides and not known.any() and any(map(SlideNames(cohort.slides).find, table.text(slides[0]))):
        return _identified(table, cohort.identify(table.name, table.text(slides[0]), slides_only=True))
    return _identified(table, cohort.identify(table.name, listed.ids))


def _identified(table: Table, patients: pd.Series) -> PatientRows:
    rows = table.cells.index.to_series().isin(patients.index)
    return PatientRows(table.rows(rows), "", patients.reindex(rows.index[rows]))


def _roles(listed: PatientRows, column: str) -> pd.Series:
    words = listed.table.stated(column)
    if unknown := [word for word in words.unique() if folded(word) not in ROLES]:
        raise DataError(f"{listed.table.locate(column, unknown[0])} is not a role; write train, validation or test")
    roles = listed.with_column(column, words.map(folded).map(ROLES).reindex(listed.ids.index, fill_value=""))
    return PatientTable((roles,), {}).categories(column).dropna()


def _from_role_columns(table: Table, cohort: _Cohort, id_names: Sequence[str]) -> pd.Series:
    """Read columns named for the roles, which either list ids or say True or False of each row's id."""
    headers = {ROLES[folded(header)]: header for header in table.cells.columns if folded(header) in ROLES}
    cells = {role: table.text(header) for role, header in headers.items()}
    if all(folded(cell) in YES_NO for text in cells.values() for cell in text if cell):
        listed = _listed(table, cohort, id_names)
        marked = {role: text[listed.ids.index].map(folded).map(YES_NO).eq(True) for role, text in cells.items()}
        members = {role: set(listed.ids[marks]) for role, marks in marked.items()}
    else:
        ids = pd.concat({role: text[text != ""] for role, text in cells.items()})
        patients = cohort.identify(table.name, ids)
        members = {role: set(patients[patients.index.get_level_values(0) == role]) for role in cells}
    # SurvPath reports on its validation patients, and some files list the same patients as both.
    untested = "test" not in cells or not any(cells["test"])
    if members.get("validation") and (untested or members["test"] == members["validation"]):
        log.info('%s: "%s" is tested, and training patients validate', table.name, headers["validation"])
        members["test"] = members.pop("validation")
    roles: dict[str, str] = {}
    for role, group in members.items():
        for patient in sorted(group):
            if roles.setdefault(patient, role) != role:
                raise DataError(
                    f"{table.name}: patient {patient} is in both {roles[patient]} and {role}; "
                    "keep all of a patient's slides in one role"
                )
    return pd.Series(roles, dtype=object)
