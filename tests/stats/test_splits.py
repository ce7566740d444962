import numpy as np
import pandas as pd
import pytest

from featcache_stats.common.errors import DataError
from featcache_stats.splits import by_site, from_file, rotated_blocks
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort, outcome_of


def assert_rotated(splits, patients, repeats):
    for split in splits:
        assert sorted(np.r_[split.train, split.validation, split.test]) == list(range(patients))
    assert (np.bincount(np.concatenate([split.test for split in splits])) == repeats).all()


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("folds", [4, 5])
def test_rotated_blocks_test_everyone_equally_often_in_balanced_folds(kind, folds):
    outcome = outcome_of(cohort(103), **OUTCOMES[kind])
    splits = rotated_blocks(outcome, folds=folds, repeats=8, seed=0)
    assert len(splits) == 8 * folds
    assert_rotated(splits, 103, 8)
    assert np.ptp([len(split.test) for split in splits]) <= 1
    assert np.ptp([list(outcome.take(split.test).counts().values()) for split in splits], axis=0).max() <= 1


def test_each_block_of_four_times_is_dealt_to_all_four_folds():
    outcome = outcome_of(pd.DataFrame({"id": list("abcdefghijkl"), "days": range(12), "dead": 1}), **SURVIVAL)
    for split in rotated_blocks(outcome, repeats=3, seed=1):
        assert (split.test // 4).tolist() == [0, 1, 2]


def test_splits_depend_on_the_seed_and_not_on_the_order_of_rows():
    def tested(table, seed):
        outcome = outcome_of(table, **SURVIVAL)
        return outcome.patients[rotated_blocks(outcome, repeats=1, seed=seed)[0].test].tolist()

    assert tested(cohort(), 0) == tested(cohort().iloc[::-1], 0) != tested(cohort(), 1)


def test_too_few_events_says_how_many_are_needed():
    outcome = outcome_of(cohort(40).assign(dead=[1] * 3 + [0] * 37), **SURVIVAL)
    with pytest.raises(DataError, match="4 folds need at least 4 events, and there are 3"):
        rotated_blocks(outcome, repeats=1, seed=0)


def test_sites_stay_whole():
    outcome = outcome_of(cohort(120), **SURVIVAL)
    sites = pd.Series(np.arange(120) % 9, outcome.patients).astype(str)
    splits = by_site(outcome, sites, repeats=2, seed=0)
    assert_rotated(splits, 120, 2)
    for split in splits:
        assert sum(sites.iloc[rows].nunique() for rows in (split.train, split.validation, split.test)) == 9
    with pytest.raises(DataError, match="at least 3 sites"):
        by_site(outcome, sites.map(lambda site: site < "4"), repeats=1, seed=0)


@pytest.mark.parametrize("column", ["role", "split"])
def test_a_file_of_roles_gets_validation_patients_from_its_training_ones(column):
    outcome = outcome_of(cohort(60), **SURVIVAL)
    roles = pd.DataFrame({"patient_id": outcome.patients[:50], column: ["Train"] * 40 + ["test"] * 10})
    (split,) = from_file(outcome, roles, seed=0)
    assert split.test.tolist() == list(range(40, 50))
    assert len(split.validation) == 10
    assert sorted(np.r_[split.train, split.validation]) == list(range(40))


def test_a_file_of_folds_is_rotated():
    outcome = outcome_of(cohort(60), **SURVIVAL)
    splits = from_file(outcome, pd.DataFrame({"patient_id": outcome.patients, "fold": np.arange(60) % 3}), seed=0)
    assert_rotated(splits, 60, 1)
    assert splits[1].test.tolist() == list(range(1, 60, 3))


@pytest.mark.parametrize(
    ("ids", "roles", "message"),
    [
        (["P0001", "P0001"], ["train", "test"], "P0001 has two values"),
        (["P0001", "P0002"], ["train", "tset"], '"tset" is not a role'),
        (["P0001", "P0002"], ["train", "val"], "no test patients"),
        (["x", "y"], ["train", "test"], "has x, y, and the cohort has P0000"),
    ],
)
def test_a_faulty_split_file(ids, roles, message):
    with pytest.raises(DataError, match=message):
        from_file(outcome_of(cohort(20), **SURVIVAL), pd.DataFrame({"patient_id": ids, "role": roles}), seed=0)


def test_a_stray_word_is_not_a_fold():
    outcome = outcome_of(cohort(60), **SURVIVAL)
    folds = pd.DataFrame({"patient_id": outcome.patients, "fold": ["#REF!", *(np.arange(59) % 3)]})
    with pytest.raises(DataError, match='"#REF!" is not a number'):
        from_file(outcome, folds, seed=0)
    with pytest.raises(DataError, match="names no patient"):
        from_file(outcome, folds.assign(patient_id=""), seed=0)


PATIENTS = [f"P{row:04}" for row in range(60)]
SLIDES = {f"{patient}_{stain}": patient for patient in PATIENTS for stain in "ab"}


def read_splits(source, slides=SLIDES):
    splits = from_file(outcome_of(cohort(60), **SURVIVAL), source, seed=0, slides=slides)
    return [[rows.tolist() for rows in (split.train, split.validation, split.test)] for split in splits]


def lists(path, **roles):
    pd.DataFrame({role: pd.Series(ids) for role, ids in roles.items()}).to_csv(path)
    return path


def test_clams_lists_of_slides_and_its_table_of_booleans(tmp_path):
    expected = [[list(range(40)), list(range(40, 50)), list(range(50, 60))]]
    ids = list(SLIDES)
    assert read_splits(lists(tmp_path / "splits_0.csv", train=ids[:80], val=ids[80:100], test=ids[100:])) == expected
    flags = pd.DataFrame(np.repeat(np.eye(3, dtype=bool), [80, 20, 20], axis=0), ids, ["train", "val", "test"])
    flags.to_csv(tmp_path / "splits_0_bool.csv")
    assert read_splits(tmp_path / "splits_0_bool.csv") == read_splits(flags) == expected
    assert read_splits(tmp_path) == expected

    numbered = lists(tmp_path / "numbers.csv", train=range(40), val=range(40, 50), test=range(50, 60))
    assert read_splits(numbered, {str(row): patient for row, patient in enumerate(PATIENTS)}) == expected


def test_a_list_that_parts_a_patients_slides_is_refused(tmp_path):
    with pytest.raises(DataError, match="patient P0040 is in both train and test"):
        read_splits(lists(tmp_path / "splits.csv", train=list(SLIDES)[:81], test=list(SLIDES)[81:]))


@pytest.mark.parametrize("tested", [["val"], ["val", "test"]])
def test_survpaths_validation_patients_are_tested_and_choose_nothing(tmp_path, tested):
    for fold in (10, 2):
        held_out = PATIENTS[fold : fold + 15]
        lists(
            tmp_path / f"splits_{fold}.csv", train=sorted({*PATIENTS} - {*held_out}), **dict.fromkeys(tested, held_out)
        )
    for fold, (train, validation, test) in zip((2, 10), read_splits(tmp_path), strict=True):
        assert test == list(range(fold, fold + 15))
        assert validation
        assert sorted(train + validation + test) == list(range(60))


@pytest.mark.parametrize("columns", [["case_id", "slide_id"], ["slide_id"]])
def test_patho_benchs_column_for_each_fold(columns):
    table = pd.DataFrame({"case_id": SLIDES.values(), "slide_id": SLIDES.keys()})[columns]
    for fold in range(3):
        table[f"fold_{fold}"] = np.where(np.arange(120) // 40 == fold, "test", "train")
    assert [test for _, _, test in read_splits(table)] == np.arange(60).reshape(3, 20).tolist()
