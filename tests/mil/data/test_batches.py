import tempfile
from itertools import islice

import numpy as np
import pytest
import torch

from featcache.mil.data import batches
from featcache.mil.data.bags import CPU, BagSubset, FileBags, MemoryBags, averaged

SIZES = [1, 7, 10, 13, 40]


def numbered():
    """Bags in which a patch's features are its bag and its row."""
    return MemoryBags.of([np.float16([(bag, row) for row in range(size)]) for bag, size in enumerate(SIZES)])


def rngs(*seeds):
    return [np.random.default_rng(seed) for seed in seeds]


def test_short_bags_come_whole_and_long_ones_sampled_in_order():
    bags, patients = numbered(), np.array([[4, 0, 1], [2, 3, 4]])
    (batch,) = batches.fetch(bags, [batches.sample(bags, patients, 10, rngs(0, 1))])
    features, mask = batch.features, batch.mask
    assert mask.sum(-1).tolist() == [[10, 1, 7], [10, 10, 10]]
    assert (features[..., 0] == torch.tensor(patients)[..., None])[mask].all()
    assert features[0, 2, :7, 1].tolist() == list(range(7))
    assert (features[0, 0, :, 1] // 4).tolist() == list(range(10))


def test_every_patch_is_sampled_equally_often():
    rows = batches.sample(numbered(), np.full((1, 5000), 3), 10, rngs(0)).pick.rows
    assert np.bincount(rows) / 5000 == pytest.approx([10 / 13] * 13, abs=0.03)


def test_a_models_sample_does_not_depend_on_its_group():
    together = batches.sample(numbered(), np.array([[1, 3], [4, 4]]), 10, rngs(5, 6), augment=True).pick
    alone = batches.sample(numbered(), np.array([[1, 3]]), 10, rngs(5), augment=True).pick
    assert together.rows[:17].tolist() == alone.rows.tolist()
    assert together.draws[:17].tolist() == alone.draws.tolist()


def test_an_epoch_has_each_patient_once_in_even_batches():
    steps = list(islice(batches.shuffled(np.arange(10)[None], 4, rngs(0)), 3))
    assert [step.shape[1] for step in steps] == [4, 3, 3]
    assert sorted(np.concatenate(steps, axis=1)[0]) == list(range(10))


def test_going_through_in_turn_keeps_batches_small(monkeypatch):
    monkeypatch.setattr(batches, "CPU_BATCH_VALUES", 2 * 30)
    found = [each.patients[0].tolist() for each in batches.in_turn(numbered(), np.arange(5)[None], None)]
    assert found == [[0, 1, 2], [3], [4]]


@pytest.mark.parametrize("views", [1, 3])
def test_a_file_gives_what_memory_gives(views):
    values = np.random.default_rng(0).standard_normal((sum(SIZES) * views, 300)).astype(np.float16)
    memory = MemoryBags(torch.from_numpy(values), SIZES, CPU, views)
    pick = batches.sample(memory, np.array([[4, 4, 0, 3, 1]]), 9, rngs(0), augment=True).pick
    with tempfile.TemporaryFile() as file:
        file.write(values.data)
        file.flush()
        assert torch.equal(*FileBags(file, SIZES, 300, CPU, views).features([pick]), *memory.features([pick]))


def test_views_are_used_only_when_augmenting():
    bags, patients = MemoryBags(torch.arange(3.0).repeat(50)[:, None], [50], CPU, views=3), np.zeros((1, 1), int)
    picks = [batches.sample(bags, patients, None, rngs(0), augment=augment).pick for augment in (False, True)]
    assert [each.unique().tolist() for each in bags.features(picks)] == [[0], [0, 1, 2]]


def test_some_bags_averaged():
    assert [each.tolist() for each in averaged(BagSubset(numbered(), [3, 1])).whole()] == [[[3, 6]], [[1, 3]]]
