"""Which columns of a table name the patient, the slide and the site."""

import logging
import re

import pandas as pd

from featcache_stats.clinical.cells import name_key, patient_id
from featcache_stats.clinical.tables import Table
from featcache_stats.common.errors import DataError

log = logging.getLogger(__name__)

# In order of preference: GDC's case_id is a UUID, which no slide is named for.
ID_NAMES = (
    "patient_id", "bcr_patient_barcode", "case_submitter_id", "cases.submitter_id", "submitter_id", "patient",
    "case_id", "subject_id", "participant_id", "id",
)  # fmt: skip
# "site" and "location" are not here: they as often hold the part of the body.
SITE_NAMES = (
    "tissue_source_site", "hospital", "institution", "center", "centre", "site_id", "hospital_id", "institution_id",
    "center_id", "centre_id", "study_site", "study_center", "study_centre",
)  # fmt: skip
DOUBTFUL_SITE_NAME = "site"
PATH_NAMES = ("path", "file_path", "slide_path", "wsi_path", "filename", "file", "wsi", "slide")

_ID_WORD = r"(id|identifier|no|nr|num|number|nummer|code|barcode|key|n°|#)"
_PERSON = re.compile(rf"(patient(en)?|paciente|paziente|subject|participant|person|donor){_ID_WORD}?|"
                     rf"(pat|pt|subj){_ID_WORD}|id(patient|paciente|paziente)|pid|mrn")  # fmt: skip
_CASE = re.compile(rf"case{_ID_WORD}?")
_SLIDE = re.compile(
    rf"(slide|wsi|image|scan|svs)(file)?({_ID_WORD}|name|path)?|slidesubmitterid|(features?)?(file(name|path)?|path)"
)
_SLIDE_FILE = re.compile(r".+\.(svs|tiff?|btf|qptiff|ndpi|mrxs|scn|bif|czi|dcm|vms|png|jpe?g|h5|pt)", re.IGNORECASE)
_MOST_ROWS_A_PATIENT = 10  # on average; a column that makes larger groups is a batch or a site


def names_patients(header: str) -> bool:
    """Whether a column of this name could be the patient column."""
    key = name_key(header)
    return key in map(name_key, ID_NAMES) or bool(_PERSON.fullmatch(key) or _CASE.fullmatch(key))


def patient_column(table: Table, *, plain_id: bool = True) -> str | None:
    """The column of a usual name, unless another shows that its ids are slides or cases, several to a patient.

    Without `plain_id`, a column named "id" is never taken: in a list of slides it may well be the slide's.
    """
    usual = table.find(*(name for name in ID_NAMES if plain_id or name != "id"))
    candidates = [*_named_like(table, _PERSON), *_named_like(table, _CASE)]
    if usual is None:
        return next(iter(candidates), None)
    if name_key(usual) not in ("id", "caseid", "submitterid"):
        return usual
    if coarser := [header for header in candidates if _groups(table, header, usual)]:
        log.info('%s: "%s" is the patient column, since several "%s" share a value', table.name, coarser[0], usual)
        return coarser[0]
    if name_key(usual) == "id":
        _refuse_hidden_patients(table, usual)
    return usual


def warn_of_shared_patients(table: Table, chosen: str) -> None:
    """Say so where the column that the user chose tells apart rows that another gives to one patient."""
    for header in _named_like(table, _PERSON):
        if _groups(table, header, chosen):
            log.warning(
                '%s: several "%s" share a "%s", and count as different patients; if they are one, give --id "%s"',
                *(table.name, chosen, header, header),
            )


def slide_columns(table: Table, id_column: str) -> list[str]:
    """The columns that name slides, by their header or because they hold file names, with `slide_id` first."""
    found = []
    for header, text in table.cells.items():
        if not _SLIDE.fullmatch(name_key(header)) and header == id_column:
            continue
        first_cell = next(filter(None, text), "")
        displaced = id_column and name_key(header) == "id" and _groups(table, id_column, header)
        if _SLIDE.fullmatch(name_key(header)) or _SLIDE_FILE.fullmatch(first_cell) or displaced:
            found.append(header)
    return sorted(found, key=lambda header: name_key(header) != "slideid")


def _named_like(table: Table, pattern: re.Pattern[str]) -> list[str]:
    return [header for header in table.cells.columns if pattern.fullmatch(name_key(header))]


def _groups(table: Table, coarse: str, fine: str) -> bool:
    """Whether some value of the column `coarse` stands beside several of `fine`, and never the other way round."""
    pairs = pd.DataFrame({"coarse": table.stated(coarse), "fine": table.stated(fine)}).dropna()
    pairs = pairs.map(patient_id).drop_duplicates()
    several_values = pairs["coarse"].nunique() > 2 or len(pairs) <= 2 * _MOST_ROWS_A_PATIENT  # not "case": yes or no
    is_flag = set(pairs["coarse"].str.lower()) <= {"0", "1", "yes", "no", "case", "control", "true", "false"}
    return several_values and not is_flag and pairs["fine"].is_unique and not pairs["coarse"].is_unique


def _refuse_hidden_patients(table: Table, id_column: str) -> None:
    """A column of ids under an unknown name, each shared by a few rows, may be the true patients."""
    rows = table.text(id_column).nunique()
    for header, text in table.cells.loc[:, ~table.cells.columns.duplicated(keep=False)].items():
        values = set(text) - {""}
        if len(values) < max(rows / _MOST_ROWS_A_PATIENT, 10) or name_key(header) in map(name_key, SITE_NAMES):
            continue
        named_as_id = re.search(rf"(\b|_|(?-i:(?<=[a-z])(?=[A-Z]))){_ID_WORD}\.?$", header, re.IGNORECASE)
        prefixes = {match and match[1] for match in map(re.compile(r"([A-Za-z]+)[-_ ]?\d[\d_-]*").fullmatch, values)}
        numbered = len(prefixes) == 1 and None not in prefixes
        if (
            (named_as_id or numbered)
            and not re.search("icd|zip|post", name_key(header))
            and _groups(table, header, id_column)
        ):
            raise DataError(
                f'{table.name}: several "{id_column}" share a "{header}", so either could be the patient; '
                f'give --id "{header}" or --id "{id_column}"'
            )
