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
    assert "skipped: 2" in caplog.text
    assert "row 5 holds totals" in caplog.text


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
    with pytest.raises(DataError, match=r'row 4, column "grade": "3b" is not a number.*`categorical`'):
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
        (["grade>=3"], "BD"),
        (["grade > 3"], "D"),
        (["grade<3"], "A"),
        (["grade≤3"], "AB"),
        (["grade>2,5", "grade<=3.5"], "B"),
    ],
)
def test_where(tmp_path, rules, kept):
    table = patients_of(write(tmp_path, GRADES), where=rules)
    assert "".join(table.patients) == kept
    assert sorted(patient for gone in table.excluded.values() for patient in gone) == sorted(set("ABCD") - set(kept))


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        ("type=Olgio", DataError, 'no value "Olgio".*did you mean "Oligo"'),
        ("type!=Olgio", DataError, 'no value "Olgio"'),
        ("grad=2", DataError, 'did you mean "grade"'),
        ("grade>=II", UsageError, ">= needs a number"),
        ("grade<1,000", UsageError, "with a decimal point"),
        ("type>2", DataError, '"Astro, NOS" is not a number'),
        ("grade>9", DataError, "leaves no patient"),
        ("grade", UsageError, "write COL=VALUE"),
    ],
)
def test_a_wrong_where_is_refused(tmp_path, rule, error, message):
    with pytest.raises(error, match=message):
        patients_of(write(tmp_path, GRADES), where=rule)


@pytest.mark.parametrize(
    ("rule", "kept"),
    [("drug!=X", "BC"), ("drug!=X,NA", "B"), ("drug=X", "AD"), ("drug=NA", "C"), ("drug!=NA", "ABD"), ("dose>5", "A")],
)
def test_a_patient_with_several_rows_is_judged_by_them_all(tmp_path, rule, kept):
    path = write(tmp_path, "patient_id,drug,dose\nA,X,1\nA,Y,9\nB,Y,2\nB,,\nC,,\nD,X,\nD,,3\n")
    assert "".join(patients_of(path, where=rule).patients) == kept


def test_a_rule_may_name_a_column_or_value_that_holds_an_operator(tmp_path):
    path = write(tmp_path, "patient_id,age,age>60,size\nA,70,yes,>5\nB,50,no,<=5\n")
    for rule, kept in {"age>60=no": "B", "age>60": "A", "size=>5": "A", "size!=<=5": "A"}.items():
        assert "".join(patients_of(path, where=rule).patients) == kept


@pytest.mark.parametrize("fine", ["id", "case_id"])
@pytest.mark.parametrize("header", ["Patient No", "Patient #", "Pat. Nr.", "MRN", "PatientNumber", "Subject"])
def test_the_ids_of_slides_or_cases_are_not_taken_for_patients(fine, header):
    table = patients_of(pd.DataFrame({fine: ["s1", "s2", "s3"], header: [7, 7, 8]}))
    assert table.patients.tolist() == ["7", "8"]


@pytest.mark.parametrize(("header", "prefix"), [("Proband", "K-"), ("Animal ID", ""), ("StudyNo", "")])
def test_a_column_of_unknown_name_that_groups_the_ids_is_asked_about(header, prefix):
    frame = pd.DataFrame({"id": range(60), "age": [40 + row % 25 for row in range(60)]})
    assert len(patients_of(frame).patients) == 60
    frame[header] = [f"{prefix}{row // 3}" for row in range(60)]
    with pytest.raises(DataError, match=f'several "id" share a "{header}"'):
        patients_of(frame)
    assert len(patients_of(frame, id=header).patients) == 20


def test_a_column_of_cases_and_controls_is_not_the_patient():
    assert len(patients_of(pd.DataFrame({"id": list("abcd"), "case": [0, 1, 0, 1]})).patients) == 4


def test_sites_are_guessed_only_from_a_name_that_means_the_hospital():
    frame = pd.DataFrame({"patient_id": ["A", "B"], "Site": ["left colon", "rectum"]})
    assert patients_of(frame).sites() is None
    assert '--site "Site"' in patients_of(frame).site_advice()
    assert patients_of(frame).sites("site").tolist() == ["left colon", "rectum"]
    assert patients_of(frame.assign(Hospital=["north", "south"])).sites().name == "Hospital"


def test_later_sheets_add_columns_and_other_patients_only_when_named(tmp_path, caplog):
    book = tmp_path / "study.xlsx"
    sheets = {
        "Codebook": {"column": ["patient_id", "age"], "meaning": ["the patient", "years"]},
        "Baseline": {"patient_id": ["A", "B"], "age": [40, 50]},
        "Outcomes": {"Patient ID": ["B", "A"], "days": [2, 1]},
        "External": {"patient_id": ["C"], "age": [60]},
    }
    with pd.ExcelWriter(book) as writer:
        for title, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=title, index=False)
    assert patients_of(book).numbers("days").to_dict() == {"A": 1, "B": 2}
    assert 'study.xlsx#External" has 1 patient whom the first sheet lacks' in caplog.text
    assert patients_of(f"{book}#external").numbers("age").to_dict() == {"C": 60}
    assert patients_of(book, f"{book}#External").numbers("age").tolist() == [40, 50, 60]
    with pytest.raises(DataError, match='no sheet "Extern"; did you mean "External"'):
        patients_of(f"{book}#Extern")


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
    path = write(tmp_path, "proband,age\nA,40\n")
    with pytest.raises(DataError, match="Give `id`"):
        patients_of(path)
    with pytest.raises(DataError, match='did you mean "proband"'):
        patients_of(path, id="probnd")


def test_patients_without_a_barcode_take_their_site_from_the_column():
    table = patients_of(pd.DataFrame({"patient_id": ["A", "B", "TCGA-CS-4938"], "hospital": ["north", "south", "x"]}))
    assert table.sites().tolist() == ["north", "south", "CS"]
    assert table.site_origin() == 'the TCGA barcodes and the column "hospital"'
