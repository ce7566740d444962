import numpy as np
import pandas as pd
import pytest

from featcache.mil.data.twins import find_twins, match_twins, signature
from featcache.synthetic.tissue import draw_tissue


def signatures(bags):
    return np.stack([signature(np.asarray(bag, np.float16)) for bag in bags])


def noise(slides, patches, width, seed=0):
    return list(np.random.default_rng(seed).normal(size=(slides, patches, width)))


def noisy(bag, share):
    return bag + share * bag.std() * np.random.default_rng(1).normal(size=bag.shape)


def sample(bag, share):
    return np.random.default_rng(2).permutation(bag)[: round(share * len(bag))]


COPIES = {
    "identical": lambda bag: bag,
    "reordered": lambda bag: bag[::-1],
    "1% noise": lambda bag: noisy(bag, 0.01),
    "5% noise": lambda bag: noisy(bag, 0.05),
    "a few fewer": lambda bag: noisy(bag, 0.01)[3:],
    "a few more": lambda bag: np.vstack([noisy(bag, 0.01), 2 * bag[:3]]),
    "a sample": lambda bag: sample(noisy(bag, 0.01), 0.4),
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize(("slides", "patches", "width"), [(2, 100, 48), (60, 20, 8), (10, 1000, 128)])
def test_a_copy_is_found_in_a_cohort_and_against_one(copy, slides, patches, width):
    *bags, stranger = noise(slides + 1, patches, width)
    twin = COPIES[copy](bags[1])
    assert find_twins(signatures([*bags, twin])) == [[1, slides]]
    assert match_twins(signatures([stranger, twin]), signatures(bags)).tolist() == [-1, 1]


def test_only_twins_under_several_patients_count():
    first, second, *others = noise(10, 30, 16)
    found = signatures([first, noisy(first, 0.01), second, second, noisy(second, 0.01), *others])
    assert find_twins(found) == [[0, 1], [2, 3, 4]]
    assert find_twins(found, list("aabbcdefghijk")) == [[2, 3, 4]]


def test_a_cohort_of_nothing_but_one_scan_is_one_group():
    assert find_twins(signatures(noise(1, 30, 16) * 40)) == [list(range(40))]


def test_one_vector_a_slide_is_enough():
    bags = noise(50, 1, 64)
    assert find_twins(signatures([*bags, noisy(bags[7], 0.01)])) == [[7, 50]]
    assert find_twins(signatures([bags[0], bags[0]])) == [[0, 1]]


@pytest.mark.parametrize(
    ("slides", "patches", "width"),
    [
        (1, 5, 4),
        (2, 1, 3),
        (5, 1, 64),
        (2000, 1, 1),
        (2000, 1, 2),
        (1000, 1, 8),
        (200, 30, 1),
        (300, 5, 2),
        (50, 300, 4),
    ],
)
def test_noise_has_no_twins(slides, patches, width):
    assert find_twins(signatures(noise(slides, patches, width))) == []


def test_slides_that_are_alike_or_share_blank_patches_are_no_twins():
    rng = np.random.default_rng(0)
    two_kinds = [0.01 * bag + rng.integers(2) for bag in noise(30, 20, 32)]
    one_blank = [np.vstack([bag, np.full((1, 32), 9)]) for bag in noise(3, 20, 32)]
    many_blank = [np.vstack([bag, np.tile(np.arange(32), (50, 1))]) for bag in noise(30, 20, 32)]
    one_hot = [np.eye(4)[rng.integers(4, size=6)] for _ in range(100)]
    empty = [np.zeros((0, 4)), np.zeros((0, 4)), np.zeros((9, 4)), np.zeros((9, 4))]
    for bags in (two_kinds, one_blank, many_blank, one_hot, empty):
        assert find_twins(signatures(bags)) == []


def test_the_mean_colours_of_synthetic_slides_have_no_twins():
    slides = [draw_tissue(320, 256, mpp=4, seed=seed, fill=0.65) for seed in range(40)]
    bags = [slide.reshape(4, 4, 16, 5, 4, 16, 3).mean((2, 5)).swapaxes(1, 2).reshape(20, 48) for slide in slides]
    assert find_twins(signatures([*bags, noisy(bags[3], 0.01)])) == [[3, 40]]


def test_a_signature_is_stored_without_pickle_and_does_not_change_between_releases(tmp_path):
    np.save(tmp_path / "signatures.npy", signatures([np.arange(12).reshape(3, 4)]))
    (stored,) = np.load(tmp_path / "signatures.npy", allow_pickle=False)
    assert stored["digest"] == 4152973098577541923
    assert stored["patches"][0, :2] == pytest.approx([4.006, 0.5], abs=1e-3)


def test_musk_has_no_twins(shared_data):
    molecules = pd.read_csv(shared_data / "mil/musk1.csv", header=None).groupby(1)
    assert find_twins(signatures(rows.to_numpy()[:, 2:] for _, rows in molecules)) == []


def test_real_cohorts_have_no_twins_but_the_planted_ones(shared_data):
    bags, patients, cohorts = [], [], []
    for path in sorted(shared_data.glob("tcga/*.npz")):
        with np.load(path) as packed:
            bags += np.split(packed["low"] + packed["step"] * packed["codes"], packed["offsets"][1:-1])
            patients += [slide_id[:12] for slide_id in packed["slide_id"]]
        cohorts += [path.stem] * (len(bags) - len(cohorts))
    real, patients, cohorts = signatures(bags), np.array(patients), np.array(cohorts)
    for cohort in set(cohorts):
        assert find_twins(real[cohorts == cohort], patients[cohorts == cohort]) == []
    planted = range(0, 3000, 100)
    copies = signatures(noisy(bags[slide], 0.01)[::-1] for slide in planted)
    groups = find_twins(np.concatenate([real, copies]), [*patients, *planted])
    assert [(group[0], group[-1]) for group in groups] == list(zip(planted, range(3036, 3066), strict=True))
