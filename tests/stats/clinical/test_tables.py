import csv
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featcache_stats.clinical import files
from featcache_stats.clinical.tables import read_table, write_table
from featcache_stats.common.errors import DataError
from tests.stats.helpers import write

KEYS = ["patient_id"]


@pytest.mark.parametrize(
    "text",
    [
        "patient_id,Days to death,size\nA,1200,1.5\nB,30,2.25\n",
        "\ufeffpatient_id,days_to_death,size\r\nA,1200,1.5\r\n\r\nB,30,2.25\r\n,,\r\n",
        "patient_id\tdays.to.death\tsize\rA\t1200\t1.5\rB\t30\t2.25",
        "patient_id;days_to_death;size\nA;1200;1,5\nB;30;2,25\n",
        "patient_id;days_to_death;size\nA;1.200;1,5\nB;30;2,25\n",
        "patient_id;days_to_death;size\nA;1\u00a0200;1,5\nB;30;2,25\n",
        'patient_id,days_to_death,size\nA,"1,200",1.5\nB,30,2.25\n',
        "Glioma study, 2024\n\nPATIENT_ID , DAYS_TO_DEATH , Size,\n A , 1.2e3 ,1.50,\nB,30.0,2.25,\n",
        "sep=;\npatient_id;days_to_death;size\nA;1200;1.5\nB;30;2.25\n",
        "Exported,today\nBy,lab\npatient_id,days_to_death,size\nA,1200,1.5\nB,30,2.25\n",
        "#Patient ID\tDays\tSize\n#1\t1\t1\nPATIENT_ID\tDAYS_TO_DEATH\tSIZE\nA\t1200\t1.5\nB\t30\t2.25\n",
        "```csv\npatient_id,days_to_death,size\nA,1200,1.5\nB,30,2.25\n```\n",
        ",patient_id,days_to_death,size\n0,A,1200,1.5\n1,B,30,2.25\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    table = read_table(write(tmp_path, text), keys=KEYS)
    assert table.text("patient_id").tolist() == ["A", "B"]
    assert table.numbers("days_to_death").tolist() == [1200, 30]
    assert table.numbers("size").tolist() == [1.5, 2.25]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_the_encodings_that_excel_saves(tmp_path, encoding):
    (tmp_path / "saved.txt").write_bytes('"patient_id"\tGröße µm\r\nRené–1\t€\r\n'.encode(encoding))
    assert read_table(tmp_path / "saved.txt").cells.to_dict("records") == [{"patient_id": "René–1", "Größe µm": "€"}]


def test_a_zipped_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._all.csv", b"\0")
        archive.writestr("all.csv", "patient_id,age\n007,40\n")
    assert read_table(tmp_path / "all.csv.zip").text("patient_id").tolist() == ["007"]
    with zipfile.ZipFile(tmp_path / "all.csv.zip", "a") as archive:
        archive.writestr("more.csv", "patient_id\nB\n")
    with pytest.raises(DataError, match=r"holds all\.csv, more\.csv; unpack it"):
        read_table(tmp_path / "all.csv.zip")


def test_a_workbook_gives_the_sheet_that_has_patients(tmp_path):
    with pd.ExcelWriter(tmp_path / "study.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="notes", index=False)
        data = pd.DataFrame({"patient_id": ["007", 7], "size": [1.234, None], "dead": [True, False]})
        data.to_excel(book, sheet_name="data", index=False, startrow=2)
    table = read_table(tmp_path / "study.xlsx", keys=KEYS)
    assert table.cells.to_dict("index") == {
        4: {"patient_id": "007", "size": "1.234", "dead": "True"},
        5: {"patient_id": "7", "size": "", "dead": "False"},
    }
    np.testing.assert_array_equal(table.numbers("size"), [1.234, np.nan])


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    slides = pd.DataFrame({"patient_id": ["A", "A", "B"], "slide_id": ["a1", "a2", "b1"], "size": 1})
    slides.set_index(["patient_id", "slide_id"]).to_excel(tmp_path / "merged.xlsx", merge_cells=True)
    assert read_table(tmp_path / "merged.xlsx", keys=KEYS).text("patient_id").tolist() == ["A", "A", "B"]


def test_a_data_frame_may_hold_its_ids_in_the_index():
    frame = pd.DataFrame({"size": [0.1 + 0.2, np.nan]}, index=pd.Index([1, 2], name="patient_id"))
    table = read_table(frame)
    assert table.text("patient_id").tolist() == ["1", "2"]
    np.testing.assert_array_equal(table.numbers("size"), [0.1 + 0.2, np.nan])


@pytest.mark.parametrize("word", ["", "NA", "n/a", "'--", "[Not Available]", "Not Reported", "#N/A", "NaN"])
def test_words_for_a_missing_value(tmp_path, word):
    table = read_table(write(tmp_path, f"patient_id,age\nA,{word}\nB,3\n"))
    np.testing.assert_array_equal(table.numbers("age"), [np.nan, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,age\nA,40\nB,forty\n", 'row 3, column "age": "forty" is not a number'),
        ("patient_id,age\nA,40\nB,inf\n", '"inf" is not a number'),
        ("patient_id,age\nA,40\nB,>89\n", '">89" is not a number'),
        ("patient_id,age\nA,40\nB,45²\n", '"45²" is not a number'),
        ('"patient_id"\t"age"\n"1"\t"A"\t40\n', "row.names = FALSE"),
        ("patient_id;age\nA;1,5\nB;2.5\n", "is not a number"),
        ("patient_id;age\nA;1.234\nB;40\n", '"1.234" may have a decimal mark or a thousands separator'),
        ("patient_id\tage\nA\t1,234\nB\t40\n", '"1,234" may have a decimal mark or a thousands separator'),
        ("patient_id,age\nA,40\nB,4,5\n", "row 3: 3 cells under 2 column names"),
        ('patient_id,age\nA,"40\nB,45\n', "row 2: .*quotation marks"),
        ("patient_id,age,age\nA,40,41\n", '2 columns are named "age"'),
        ("patient_id,agee\nA,40\n", 'no column "age"; did you mean "agee"'),
        ("patient_id,age\n", "has a header and no rows"),
        ("", "the table is empty"),
    ],
)
def test_a_faulty_table_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=f"clinical.csv.*{message}"):
        read_table(write(tmp_path, text), keys=KEYS).numbers("age")


def test_files_that_are_not_tables(tmp_path, monkeypatch):
    with pytest.raises(DataError, match="not a table of text"):
        read_table(write(tmp_path, "II*\0\x08\0\0\0é", "image.csv"))
    with pytest.raises(DataError, match="archive cannot be read"):
        read_table(write(tmp_path, "patient_id\nA\n", "text.csv.zip"))
    with pytest.raises(DataError, match="workbook cannot be read"):
        read_table(write(tmp_path, "patient_id\nA\n", "text.xlsx"))
    with pytest.raises(DataError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(b"patient_id\n" + b"A\n" * 5000))
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="may have at most"):
        read_table(tmp_path / "large.csv.gz")


def test_written_text_cannot_act_as_a_formula(tmp_path):
    write_table(tmp_path / "out.csv", pd.DataFrame({"=head": ["=1+1", "@x", "-a", "+b"], "number": [-1.5, 2, 3, 4]}))
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["'=head", "'=1+1", "'@x", "'-a", "'+b"]
    assert rows[1][1] == "-1.5"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.text("'=+-@07e#,;\"é\t\n ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_ids_come_back_as_typed(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "ids.csv"
    write_table(path, pd.DataFrame({"patient_id": ids, "score": 1.0}))
    assert read_table(path, keys=KEYS).text("patient_id").tolist() == ids
