import pandas as pd
import pytest

from featcache_stats.common.errors import DataError, UsageError
from tests.stats.helpers import patients_of, write

GRADES = 'patient_id,grade,type\nA,2,"Astro, NOS"\nB,3.0,Oligo\nC,,"astro, nos"\nD,4,Not Reported\n'


def test_ids_stay_as_typed(tmp_path):
    table = patients_of(write(tmp_path, "patient_id,age\n007,1\n7,2\n1e3,3\nNA,4\n"))
    assert table.numbers("age").to_dict() == {"007": 1, "7": 2, "1e3": 3, "NA": 4}


def test_rows_without_a_patient_are_skipped_with_a_notice(tmp_path, caplog):
    table = patients_of(write(tmp_path, "patient_id,age\n,years\nA,1\nB,2\nTotal,3\n"))
    assert table.patients.tolist() == ["A", "B"]
    assert "skipped: 2, 5" in caplog.text


def test_tcga_samples_stand_for_their_patient_and_give_the_site(tmp_path):
    table = patients_of(write(tmp_path, "case,age\nTCGA-CS-4938-01,31\ntcga-du-5849,48\n"), id="case")
    assert table.sites().to_dict() == {"TCGA-CS-4938": "CS", "TCGA-DU-5849": "DU"}


def test_rows_of_a_patient_may_differ_only_in_unused_columns(tmp_path):
    table = patients_of(write(tmp_path, "patient_id,age,therapy\nA,40,drug\nA,40.0,rays\nA,,rays\n"))
    assert table.numbers("age").tolist() == [40]
    with pytest.raises(DataError, match=r'patient A has two values for "therapy": drug \(.*row 2\) and rays'):
        table.categories("therapy")


def test_two_hospitals_patients_17_are_not_merged(tmp_path):
    north, south = (write(tmp_path, f"patient_id,age\n17,{age}\n", f"{age}.csv") for age in (40, 70))
    with pytest.raises(DataError, match="if these are two people, give each their own id"):
        patients_of(north, south).numbers("age")


def test_spellings_of_a_category_are_one():
    table = patients_of(pd.DataFrame({"patient_id": range(4), "sex": ["Male", "male ", "Male", "ＭＡＬＥ."]}))  # noqa: RUF001
    assert table.variable("sex").tolist() == ["Male"] * 4


def test_a_stray_word_among_numbers_is_an_error_unless_they_are_codes():
    frame = pd.DataFrame({"patient_id": range(4), "grade": [2, 3, "3b", 4]})
    with pytest.raises(DataError, match=r'row 4, column "grade": "3b" is not a number.*--categorical'):
        patients_of(frame).variable("grade")
    assert patients_of(frame, categorical="Grade").variable("grade").tolist() == ["2", "3", "3b", "4"]


def test_numbers_in_an_unusual_form_never_become_categories():
    with pytest.raises(DataError, match=r'"\(0.2\)" is not a number'):
        patients_of(pd.DataFrame({"patient_id": range(3), "z": ["0.1", "(0.2)", "(0.3)"]})).variable("z")


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        (["grade=2"], "A"),
        (["Grade = 2,3"], "AB"),
        (["grade!=2"], "BCD"),
        (["grade!=2,NA"], "BD"),
        (["grade=NA"], "C"),
        (["type=Astro, NOS,oligo"], "ABC"),
        (["type=not reported"], "D"),
        (["type=Astro, NOS", "grade!=3"], "AC"),
        (["patient_id!=A,B"], "CD"),
    ],
)
def test_where(tmp_path, rules, kept):
    table = patients_of(write(tmp_path, GRADES), where=rules)
    assert "".join(table.patients) == kept
    assert sorted(each for gone in table.excluded.values() for each in gone) == sorted(set("ABCD") - set(kept))


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        ("type=Olgio", DataError, 'no value "Olgio".*did you mean "Oligo"'),
        ("type!=Olgio", DataError, 'no value "Olgio"'),
        ("grad=2", DataError, 'did you mean "grade"'),
        ("grade>=2", UsageError, "write COL=VALUE"),
        ("grade", UsageError, "write COL=VALUE"),
    ],
)
def test_a_wrong_where_is_refused(tmp_path, rule, error, message):
    with pytest.raises(error, match=message):
        patients_of(write(tmp_path, GRADES), where=rule)


def test_where_picks_among_a_patients_rows(tmp_path):
    path = write(tmp_path, "patient_id,slide_id,poor\nA,a1,\nA,a2,yes\nB,b1,yes\n")
    assert patients_of(path, where="poor!=yes").slides() == {"a1": "A"}
    assert patients_of(path, where="poor=yes").slides() == {"a2": "A", "b1": "B"}


def test_a_slide_of_two_patients_is_refused(tmp_path):
    with pytest.raises(DataError, match="is given to both A and B"):
        patients_of(write(tmp_path, "patient_id,slide_id\nA,s\nB,s\n")).slides()


def test_patients_missing_from_one_table_are_counted_apart(tmp_path):
    idh = write(tmp_path, "case,idh\nA,yes\nB,no\nC,\nE,yes\n", "idh.csv")
    table = patients_of(write(tmp_path, GRADES), idh, id="case", where="idh=yes")
    assert table.patients.tolist() == ["A", "E"]
    assert table.excluded == {"fails idh=yes": ["B"], 'no value for "idh"': ["C"], "not in idh.csv": ["D"]}
    assert table.lacking("grade", ["E"]) == {"not in clinical.csv": ["E"]}


def test_a_column_in_two_tables(tmp_path):
    first = write(tmp_path, GRADES)
    assert patients_of(first, write(tmp_path, "id,grade\nA,2\nC,2\n", "b.csv"), where="grade=2").patients.size == 2

    coded = write(tmp_path, "id,GRADE\nA,G2\nB,G3\n", "coded.csv")
    assert patients_of(first, coded, where="GRADE=G3").numbers("grade").to_dict() == {"B": 3}

    revised = write(tmp_path, "id,grade\nA,3\n", "revised.csv")
    with pytest.raises(DataError, match=r'differs for patient A; choose a table, as in "clinical\.csv:grade"'):
        patients_of(first, revised, where="grade=2")
    assert patients_of(first, revised, where="revised:grade=3").numbers("clinical.csv:grade").to_dict() == {"A": 2}


def test_tables_of_different_patients_stack_if_they_have_the_same_columns(tmp_path):
    first = write(tmp_path, "patient_id,age\nA,40\n")
    assert patients_of(first, write(tmp_path, "id,AGE\nB,50\n", "b.csv")).numbers("age").tolist() == [40, 50]
    with pytest.raises(DataError, match=r"c\.csv \(x1\) and .*clinical\.csv \(A\) have no patient in common"):
        patients_of(first, write(tmp_path, "id,idh\nx1,yes\n", "c.csv"))


def test_the_patient_column_must_be_known(tmp_path):
    path = write(tmp_path, "person,age\nA,40\n")
    with pytest.raises(DataError, match="Give --id COL"):
        patients_of(path)
    with pytest.raises(DataError, match='did you mean "person"'):
        patients_of(path, id="persn")
