import shutil

import pandas as pd
import pytest

from featcache_stats.clinical.patients import join_tables
from tests.stats.helpers import write

CLINICAL = """cases.submitter_id\tdiagnoses.diagnosis_is_primary_disease\tdiagnoses.classification_of_tumor\t\
diagnoses.tumor_grade\tdiagnoses.days_to_last_follow_up\ttreatments.treatment_type
A\tfalse\tPrior primary\tG1\t'--\tSurgery
A\ttrue\tprimary\tG3\t100\tRadiation
B\ttrue\tprimary\t'--\t'--\tRadiation
B\tfalse\trecurrence\tG4\t'--\t'--
C\tfalse\tPrior primary\tG2\t'--\t'--
"""
VISITS = "cases.submitter_id\tfollow_ups.days_to_follow_up\nA\t30\nA\t400\nB\t70\nB\t'--\nD\t5\n"


@pytest.mark.parametrize(
    ("rules", "grades"),
    [
        ([], {"A": "G3"}),
        (["treatment_type=Surgery"], {"A": "G3"}),
        (["tumor_grade!=G1"], {"A": "G3"}),
        (["classification_of_tumor=recurrence"], {"B": "G4"}),
        (["diagnosis_is_primary_disease=false"], {"A": "G1", "B": "G4", "C": "G2"}),
    ],
)
def test_the_primary_diagnosis_is_used_unless_another_is_picked(tmp_path, rules, grades):
    table = join_tables([write(tmp_path, CLINICAL, "clinical.tsv")], where=rules)
    assert table.categories("tumor_grade").dropna().to_dict() == grades


def test_the_last_visit_counts_whether_its_table_is_given_or_lies_beside(tmp_path):
    clinical = write(tmp_path, CLINICAL, "clinical.tsv")
    visits = write(tmp_path, VISITS, "visits.tsv")
    assert join_tables([clinical]).numbers("days_to_last_follow_up").dropna().to_dict() == {"A": 100}
    for column in ("days_to_last_follow_up", "days_to_follow_up"):
        assert join_tables([clinical, visits]).numbers(column).dropna().to_dict() == {"A": 400, "B": 70, "D": 5}
    visits.rename(tmp_path / "follow_up.tsv")
    assert join_tables([clinical]).numbers("days_to_last_follow_up").dropna().to_dict() == {"A": 400, "B": 70}


def test_the_real_export_reads_under_the_manuals_names(shared_data, tmp_path):
    folder = shared_data / "clinical" / "gdc_2025"
    raw = pd.read_csv(
        folder / "clinical.tsv", sep="\t", na_values=["'--", "Not Reported"], index_col="cases.submitter_id"
    )
    primary = raw[raw["diagnoses.diagnosis_is_primary_disease"]].groupby(level=0).first()
    table = join_tables([folder / "clinical.tsv", folder / "follow_up.tsv"])
    for header in ("demographic.vital_status", "diagnoses.primary_diagnosis", "diagnoses.ajcc_pathologic_stage"):
        assert table.categories(header.partition(".")[2]).dropna().to_dict() == primary[header].dropna().to_dict()

    # The GDC's own summary of the visits is the reference for ours.
    shutil.copy(folder / "follow_up.tsv", tmp_path)
    raw.assign(**{"diagnoses.days_to_last_follow_up": "'--"}).to_csv(tmp_path / "clinical.tsv", sep="\t")
    days = join_tables([tmp_path / "clinical.tsv"]).numbers("days_to_last_follow_up")
    assert days.dropna().to_dict() == primary["diagnoses.days_to_last_follow_up"].dropna().to_dict()

    untreated = join_tables([folder / "clinical.tsv"], where=["treatment_type!=Chemotherapy"]).patients
    assert set(untreated) == set(raw.index) - set(raw.index[raw["treatments.treatment_type"] == "Chemotherapy"])
