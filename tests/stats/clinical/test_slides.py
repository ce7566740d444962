import pandas as pd
import pytest

from featcache_stats.clinical.manifests import read_manifest
from featcache_stats.clinical.patients import join_tables
from featcache_stats.clinical.slides import NO_PATIENT, ROW_NOT_PICKED, assign_slides
from featcache_stats.common.errors import DataError
from tests.stats.helpers import write

SLIDES = {"a.1": "A", "a.2": "A", "b1": "B", "b2": "B"}
UNRECORDED = dict.fromkeys(SLIDES)
STAINED = pd.DataFrame({"patient": list(SLIDES.values()), "stain": ["HE", "IHC"] * 2})


def kept(tables, recorded, **options):
    assigned = assign_slides(join_tables(tables, **options), recorded)
    return {slide: assignment.patient for slide, assignment in assigned.items() if not assignment.left_out}


@pytest.mark.parametrize("recorded", [SLIDES, UNRECORDED])
@pytest.mark.parametrize("rule", ["stain=HE", "stain!=IHC"])
@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("slide_id", "{}"),
        ("slide", "{}"),
        ("FILENAME", "features/{}.h5"),
        ("path", "D:\\scans\\{}.SVS"),
        ("Datei", "{}.ome.tif"),
        ("id", "{}"),
    ],
)
def test_a_rule_picks_slides_by_whichever_column_names_them(header, form, rule, recorded):
    table = STAINED.assign(**{header: list(map(form.format, SLIDES))})
    assert kept([table], recorded, where=[rule]) == {"a.1": "A", "b1": "B"}


def test_a_column_of_any_name_that_holds_the_slides_ids_assigns_them():
    assert kept([STAINED.assign(Schnitt=list(SLIDES))], UNRECORDED, where=["stain=IHC"]) == {"a.2": "A", "b2": "B"}


def test_numbers_that_match_slides_by_chance_assign_nothing():
    table = pd.DataFrame({"patient_id": [1, 2, 3], "rank": [3, 1, 2], "slide": [1, 1, 2]})
    assert kept([table], dict.fromkeys("123")) == {"1": "1", "2": "2", "3": "3"}


def test_a_second_list_of_slides_does_not_bring_back_those_that_a_rule_dropped():
    tables = [STAINED.assign(slide_id=list(SLIDES)), STAINED[["patient"]].assign(FILENAME=list(SLIDES))]
    assigned = assign_slides(join_tables(tables, where=["stain=HE"]), UNRECORDED | {"c": None})
    assert [assignment.left_out for assignment in assigned.values()] == [None, ROW_NOT_PICKED] * 2 + [NO_PATIENT]


def test_a_rule_about_slides_that_no_column_names_is_refused():
    with pytest.raises(DataError, match=r"picks some of the rows of patient A.*add a slide_id column"):
        kept([STAINED], SLIDES, where=["stain=HE"])


def test_a_slide_has_one_patient():
    with pytest.raises(DataError, match='row 3: slide "b1" is given to both A and B'):
        kept([pd.DataFrame({"patient": ["A", "B"], "slide": "b1"})], UNRECORDED)
    with pytest.raises(DataError, match="belongs to A by the table, and to B by the manifest"):
        kept([pd.DataFrame({"patient": ["A"], "FILENAME": "b1.h5"})], SLIDES)


@pytest.mark.parametrize(
    "text",
    [
        "path,patient_id,mpp\na.svs,A,0.5\nb.svs,B,\nTotal,2,\n",
        "patient_id,path,mpp\nA,a.svs,0.5\nB,b.svs,\nTotal:,,0.5\n",
        "patient_id,path,mpp\nA,a.svs,0.5\nB,b.svs,\nTotal,2,\n",
        "```\nPATIENT,FILENAME,mpp\nA,a.svs,0.5\nB,b.svs,\n```",
        "id,wsi,Patient No,mpp\n1,a.svs,A,0.5\n2,b.svs,B,\n",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_typed(tmp_path, text):
    rows = read_manifest(write(tmp_path, text))
    assert [(row.path, row.patient_id, row.mpp) for row in rows] == [("a.svs", "A", 0.5), ("b.svs", "B", None)]


def test_a_slide_is_not_mistaken_for_a_total(tmp_path):
    assert len(read_manifest(write(tmp_path, "path,surgery\na.svs,partial\ntotal.svs,total\n"))) == 2
    with pytest.raises(DataError, match="row 3: the path is blank"):
        read_manifest(write(tmp_path, "path,patient_id,surgery\na.svs,A,partial\n,B,total\n"))


def test_a_path_names_the_slide_only_where_the_slide_id_is_blank():
    table = pd.DataFrame({"patient": list("ABC"), "slide_id": ["x", "y", ""], "path": ["A/x.svs", "B/x.svs", "z.svs"]})
    assert kept([table], dict.fromkeys("xz")) == {"x": "A", "z": "C"}


def test_a_column_that_names_other_patients_does_not_take_their_slides():
    table = pd.DataFrame({"patient_id": list("ABCD"), "matched_to": list("BADC")})
    assert kept([table], dict.fromkeys("ABCD")) == {name: name for name in "ABCD"}
