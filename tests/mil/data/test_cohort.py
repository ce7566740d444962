from collections import Counter

import numpy as np
import pandas as pd
import pytest

from featcache.cache.store import Cache
from featcache.commands.fit_mil import fit_mil
from featcache.mil.data.cohort import cached_records, gather
from featcache.mil.data.rules import PatchRules, SlideRules, slide_kind
from featcache_stats.clinical.patients import read_patients
from featcache_stats.common.errors import DamagedSlideError, DataError
from featcache_stats.options import TableOptions
from tests.mil.helpers import OUTCOMES, QUICK, add_slide, planted, write_cache

DIAGNOSTIC, FROZEN, NORMAL = (f"TCGA-CS-4938-{each}.6660D726" for each in ("01Z-00-DX1", "01A-01-TS1", "11A-01-BS1"))


def gathered(cache, slides, table=None, where=(), **options):
    """`slides` gives each slide's patient by the manifest."""
    for place, (slide_id, patient) in enumerate(slides.items()):
        add_slide(cache, slide_id, np.full((2, 3), place), record={"patient_id": patient})
    patients = table and read_patients(TableOptions(table=[pd.DataFrame(table)], where=where))
    feature_set, rules = Cache(cache).open_set(), SlideRules(**options)
    records = cached_records(feature_set)
    rules.check(records)
    return gather(feature_set, records, patients, rules, PatchRules())


def bags(cohort):
    return {patient.id: [slide.id for slide in patient.slides] for patient in cohort.patients.values()}


def test_slides_find_their_patients_by_manifest_table_barcode_or_id(tmp_path):
    table = {"patient_id": ["a", "b", "TCGA-CS-4938", "007", "7"], "slide_id": ["", "scans/s2.svs", "", "", ""]}
    cohort = gathered(tmp_path, {"s1": "a", "s2": None, DIAGNOSTIC: None, "007": None, "stray": None}, table)
    assert bags(cohort) == {"a": ["s1"], "b": ["s2"], "TCGA-CS-4938": [DIAGNOSTIC], "007": ["007"]}
    assert cohort.excluded_patients == {"no slide": ["7"]}
    assert cohort.excluded_slides == {"no patient in the table": ["stray"]}


def test_a_slide_that_where_drops_does_not_come_back_through_the_manifest(tmp_path):
    table = {"patient_id": ["a", "a", "b"], "slide_id": ["s1", "s2", "s3"], "stain": ["HE", "Ki67", "Ki67"]}
    cohort = gathered(tmp_path, {"s1": "a", "s2": "a", "s3": "b"}, table, where=["stain=HE"])
    assert bags(cohort) == {"a": ["s1"]}
    with pytest.raises(DataError, match="s1: row not picked"):
        gathered(tmp_path / "only HE", {"s1": "a"}, table, where=["stain=Ki67"])


@pytest.mark.parametrize("listed", [DIAGNOSTIC + ".svs", DIAGNOSTIC.partition(".")[0], "an accession number"])
def test_a_tcga_slide_is_found_however_the_table_names_it(tmp_path, listed):
    table = {"patient_id": ["TCGA-CS-4938", "b"], "slide_id": [listed, "absent"]}
    assert bags(gathered(tmp_path, {DIAGNOSTIC: None}, table)) == {"TCGA-CS-4938": [DIAGNOSTIC]}


def test_a_table_that_contradicts_the_manifest_is_refused(tmp_path):
    with pytest.raises(DataError, match='"s1" belongs to b by the table, and to a by the manifest'):
        gathered(tmp_path, {"s1": "a"}, {"patient_id": ["b"], "slide_id": ["s1"]})


def test_no_match_shows_examples_from_both_sides(tmp_path):
    with pytest.raises(DataError, match=r"\(s1, s2\) belongs to a patient of the table \(x, y\)"):
        gathered(tmp_path, {"s1": None, "s2": None}, {"patient_id": ["x", "y"], "age": [1, 2]})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {DIAGNOSTIC}),
        ({"include_slides": ["frozen"]}, {DIAGNOSTIC, FROZEN}),
        ({"include_slides": ["all"]}, {DIAGNOSTIC, FROZEN, NORMAL}),
        ({"include_slides": ["*"], "exclude_slides": [NORMAL]}, {DIAGNOSTIC, FROZEN}),
        ({"include_slides": ["frozen"], "exclude_slides": ["diagnostic"]}, {FROZEN}),
        ({"include_slides": ["*-TS?.*"]}, {FROZEN}),
    ],
)
def test_only_diagnostic_tumour_slides_enter_unless_asked(tmp_path, options, expected):
    cohort = gathered(tmp_path, dict.fromkeys([DIAGNOSTIC, FROZEN, NORMAL]), **options)
    assert set(bags(cohort)["TCGA-CS-4938"]) == expected
    assert sum(map(len, cohort.excluded_slides.values())) == 3 - len(expected)


def test_the_real_names_of_the_glioma_cohort_are_all_diagnostic(shared_data):
    names = pd.read_csv(shared_data / "clinical/lgg_dx_slides.csv").filter(regex="file|slide").iloc[:, 0]
    assert names.str.contains("-DX").all()
    assert Counter(map(slide_kind, names)) == {"diagnostic": 843}


def test_a_pattern_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(DataError, match='`exclude_slides`: no slide matches "frozn"; did you mean "frozen"'):
        gathered(tmp_path, {"s1": None}, exclude_slides=["frozn"])


def test_a_damaged_slide_is_an_error_and_not_a_missing_one(tmp_path):
    add_slide(tmp_path, "s1", np.ones((2, 3)))
    (tmp_path / "set/s1/zarr.json").write_text("{")
    with pytest.raises(DamagedSlideError, match="s1"):
        gathered(tmp_path, {})


def test_three_near_identical_slides_of_a_patient_are_one_bag_on_one_side_of_every_split(tmp_path):
    rng, table = np.random.default_rng(0), planted(40)[1]
    for patient in table["patient_id"]:
        signature = 5 * rng.standard_normal(40)
        for copy in "abc":
            features = signature + 0.01 * rng.standard_normal((3, 40))
            add_slide(tmp_path / "cache", patient + copy, features, record={"patient_id": patient})
    (run,) = fit_mil(
        tmp_path / "cache", table=table, **OUTCOMES["binary"], head="mean", repeats=2, out=tmp_path / "run"
    ).runs
    assert (run.patients, run.slides, run.patches) == (40, 120, 360)
    assert not pd.read_csv(tmp_path / "run/splits.csv").duplicated(["split", "patient_id"]).any()
    assert run.metrics["AUC"] < 0.75


def test_one_file_counts_once_for_a_patient_and_is_refused_for_two(tmp_path):
    features, table = planted(24)
    cache = write_cache(tmp_path / "cache", table["patient_id"], features)
    add_slide(cache, "p000 copy", features[0], record={"patient_id": "p000"})
    add_slide(cache, "twin", features[0], record={"patient_id": "p001"})
    options = {"table": table, **OUTCOMES["binary"], **QUICK, "out": tmp_path / "run"}
    with pytest.raises(DataError, match='"p000" of patient p000 and "twin" of patient p001 have the same contents'):
        fit_mil(cache, **options)
    (run,) = fit_mil(cache, **options, exclude_slides="twin").runs
    assert run.excluded_slides == {
        "a copy of another slide of the patient": ["p000 copy"],
        "excluded by name": ["twin"],
    }
