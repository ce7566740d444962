import numpy as np
import pytest
import torch

from featcache.mil.finetune import patches
from featcache.mil.heads.registry import HEADS
from featcache.mil.training.cross_validation import TrainingTask
from featcache.mil.training.objectives import CrossEntropyObjective
from featcache_stats.splits import Split
from tests.mil.finetune.helpers import recognisable, tuner_of, write_pixels
from tests.mil.helpers import outcome_of

SPLIT = Split(train=np.arange(15), validation=np.arange(15, 20), test=np.arange(20, 24))


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Tune one split of patients with 12 patches, and return the labels, each round's patches and the bags."""
    pixels, table = recognisable(24, striped=0.5)
    of_one_colour = pixels - pixels.mean((2, 3), keepdims=True) + 128
    write_pixels(tmp_path, of_one_colour.astype(np.uint8))
    rounds, train = [], patches.train
    monkeypatch.setattr(patches, "train", lambda *args, **keys: rounds.append(keys) or train(*args, **keys))

    def run(**options):
        task = TrainingTask(HEADS["mean"], CrossEntropyObjective(outcome_of(table, "binary")), [], 0)
        return table["mutant"].to_numpy(), rounds, tuner_of(tmp_path, finetune="gdmil", **options).bags(task, 1, SPLIT)

    return run


def test_gdmil_trains_on_balanced_patches_and_then_on_those_with_the_signal(tune):
    labels, rounds, bags = tune(encoder_rate=0.01, patch_epochs=12, score_threshold=0.52)
    first, second = (each["patients"][0] for each in rounds)
    assert np.bincount(labels[first // 12]).tolist() == [12 * np.bincount(labels[SPLIT.train]).min()] * 2
    assert set(first // 12) | set(second // 12) <= set(SPLIT.train)
    assert (second[labels[second // 12] == 1] % 12 < 6).mean() > 0.8
    assert all(np.array_equal(each["validation"][0], np.arange(15 * 12, 20 * 12)) for each in rounds)
    assert bags.sizes.tolist() == [12] * 24


def test_a_class_left_with_no_patch_skips_the_retraining_and_no_bag_is_emptied(tune, caplog):
    _, rounds, bags = tune(score_threshold=0.9999, patch_epochs=1)
    assert len(rounds) == 1
    assert "not retrained" in caplog.text
    assert bags.sizes.tolist() == [12] * 24


def test_a_patch_must_be_both_right_and_sure():
    probabilities = torch.tensor([[0.7, 0.2, 0.1], [0.7, 0.2, 0.1], [0.35, 0.45, 0.2], [0.38, 0.32, 0.3]])
    assert patches.discriminative(probabilities, torch.tensor([0, 1, 0, 0]), 0.4).tolist() == [
        True,
        False,
        False,
        False,
    ]


def test_leaning_to_the_commoner_validation_class_does_not_lower_the_loss():
    labels, validation = torch.tensor([0, 1, 0, 0, 0, 1]), np.arange(2, 6)
    loss = patches._PatchClasses(labels, 2, validation).loss(torch.tensor([[0, 1]]), balanced=True)
    even, leaning = (loss(torch.tensor([[[lean, 0.0]] * 4]), torch.tensor(validation)[None]) for lean in (0.0, 1.0))
    assert leaning > even == pytest.approx(np.log(2))
