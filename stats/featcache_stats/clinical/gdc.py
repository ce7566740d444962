"""The clinical export of the Genomic Data Commons, which has a row for each treatment of each diagnosis."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from featcache_stats.clinical.cells import folded, name_key
from featcache_stats.clinical.files import cell_text
from featcache_stats.clinical.rows import PatientRows, read_rows
from featcache_stats.common.errors import counted

log = logging.getLogger(__name__)

PATIENT = "cases.submitter_id"
IS_PRIMARY = "diagnoses.diagnosis_is_primary_disease"
CLASSIFICATION = "diagnoses.classification_of_tumor"
VISIT = "days_to_follow_up"
LAST_VISIT = "days_to_last_follow_up"
VISITS_FILE = "follow_up.tsv"
_RENAMED = {"case_submitter_id": "submitter_id", "gender": "sex_at_birth"}  # earlier names, and today's fields


def is_export(source: PatientRows) -> bool:
    """Whether the table is the GDC's, with today's column names or the earlier ones."""
    return source.table.find(PATIENT, "case_submitter_id") is not None


def with_field_names(source: PatientRows) -> PatientRows:
    """Let "demographic.vital_status" answer to "vital_status".

    Of several columns with one field's name, the first that holds a value is meant, as the export goes from the
    case to its diagnoses and then their treatments.
    """
    table = source.table
    if not table.find(PATIENT):
        return source
    headers = [header for header in table.cells.columns.drop_duplicates(keep=False) if "." in header]
    aliases: dict[str, str] = {}
    for header in sorted(headers, key=lambda header: table.stated(header).empty):
        aliases.setdefault(name_key(header.partition(".")[2]), header)
    for earlier, field in _RENAMED.items():
        header = aliases.get(name_key(earlier))
        if name_key(field) in aliases and (header is None or table.stated(header).empty):
            aliases[name_key(earlier)] = aliases[name_key(field)]
    return replace(source, table=replace(table, aliases=aliases))


def picks_diagnoses(header: str) -> bool:
    """Whether a rule about this column says which diagnosis is wanted, in place of the primary one."""
    return header in (IS_PRIMARY, CLASSIFICATION)


def with_primary_diagnosis(source: PatientRows, *, picked: bool) -> PatientRows:
    """Give every row its patient's primary diagnosis. The rows stay, so that each treatment still counts.

    A patient who has only other diagnoses has none, unless the user has `picked` among the diagnoses.
    """
    table = source.table
    if not any(map(picks_diagnoses, table.cells.columns)):
        return source
    blank = pd.Series("", table.cells.index)
    flag = table.cells.get(IS_PRIMARY, blank).map(folded)
    classification = table.cells.get(CLASSIFICATION, blank).map(folded)
    other = (flag == "false") | classification.isin(["prior primary", "synchronous primary", "subsequent primary"])
    rank = pd.Series(2, table.cells.index).mask(classification == "primary", 1).mask(other, 3).mask(flag == "true", 0)
    primary = (rank == rank.groupby(source.ids).transform("min")) & (picked | (rank < 3))
    if primary.all():
        return source
    log.info(
        "%s: the primary diagnosis is used for the %s with others; --where classification_of_tumor=... picks another",
        *(table.name, counted(source.ids[~primary].nunique(), "patient")),
    )
    cells = table.cells.copy()
    columns = cells.columns.str.startswith("diagnoses.")
    diagnoses = cells.loc[primary, columns].groupby(source.ids[primary]).first()
    cells.loc[~primary, columns] = diagnoses.reindex(source.ids[~primary], fill_value="").to_numpy()
    return replace(source, table=replace(table, cells=cells))


def with_last_visits(sources: Sequence[PatientRows]) -> list[PatientRows]:
    """Make the time of the last follow-up the latest that any of the export's tables records."""
    exports = [source for source in sources if is_export(source)]
    visits = [source for source in exports if source.table.find(VISIT)] or _visits_beside(exports)
    if not visits:
        return list(sources)
    recorded = [_latest(source, VISIT) for source in visits]
    recorded += [_latest(source, LAST_VISIT) for source in exports if source.table.find(LAST_VISIT)]
    latest = pd.concat(recorded).groupby(level=0).max().map(cell_text)
    updated = []
    for source in sources:
        if source in exports:
            header = source.table.find(LAST_VISIT, VISIT)
            days = source.ids.map(latest).fillna("")
            source = source.with_column(header, days) if header else source
            if header and not source.table.find(LAST_VISIT):
                source = source.with_column(LAST_VISIT, days)
        updated.append(source)
    return updated


def _latest(source: PatientRows, column: str) -> pd.Series:
    return source.table.numbers(column).groupby(source.ids).max()


def _visits_beside(exports: Sequence[PatientRows]) -> list[PatientRows]:
    """The export's own table of visits, which lies in the folder of its clinical table."""
    clinical = [source for source in exports if source.table.find(PATIENT) and source.table.find(LAST_VISIT)]
    paths = {Path(source.table.name).with_name(VISITS_FILE) for source in clinical if Path(source.table.name).is_file()}
    visits = []
    for path in sorted(filter(Path.is_file, paths)):
        if len(path.read_bytes().splitlines()) > 1:  # a project without visits has only the header
            source = with_field_names(read_rows(path))
            if source.table.find(VISIT):
                log.info("%s gives each patient's last visit", path)
                visits.append(source)
    return visits
