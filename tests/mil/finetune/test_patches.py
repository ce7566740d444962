import logging

import numpy as np
import pytest
import torch

from featcache.mil.data.bags import MemoryBags
from featcache.mil.finetune import patches
from featcache.mil.heads.registry import HEADS
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.cross_validation import TrainingTask
from featcache.mil.training.objectives import CrossEntropyObjective
from featcache_stats.splits import Split
from tests.encoders.helpers import small_network
from tests.mil.finetune.helpers import recognisable, tuner_of, write_pixels
from tests.mil.helpers import outcome_of

SPLIT = Split(train=np.arange(15), validation=np.arange(15, 20), test=np.arange(20, 24))
PIXELS, TABLE = recognisable(24, striped=0.5)
LABELS = TABLE["mutant"].to_numpy()
TUNING = {"finetune": "gdmil", "encoder_rate": 0.01, "patch_epochs": 4, "score_threshold": 0.52}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Patients with 12 patches, of which a mutant's first 6 are striped."""
    of_one_colour = PIXELS - PIXELS.mean((2, 3), keepdims=True) + 128
    return write_pixels(tmp_path_factory.mktemp("cache"), of_one_colour.astype(np.uint8))


@pytest.fixture
def rounds(monkeypatch):
    """The training and validation patches of each round of patch training."""
    seen = []
    train = patches.train
    monkeypatch.setattr(patches, "train", lambda *args, **keys: seen.append(keys) or train(*args, **keys))
    return seen


def task_of(labels=LABELS):
    objective = CrossEntropyObjective(outcome_of(TABLE.assign(mutant=labels), "binary"))
    return TrainingTask(HEADS["mean"], objective, [TrainingConfig(epochs=10, learning_rate=0.01)], 0)


def candidates(cache, labels=LABELS, **options):
    return list(tuner_of(cache, **TUNING | options).candidates(task_of(labels), 1, SPLIT))


def test_gdmil_trains_on_balanced_patches_and_then_on_those_with_the_signal(cache, rounds):
    embedded = candidates(cache, patch_epochs=12)
    first, second = (seen["patients"][0] for seen in rounds)
    assert np.bincount(LABELS[first // 12]).tolist() == [12 * np.bincount(LABELS[SPLIT.train]).min()] * 2
    assert set(first // 12) | set(second // 12) <= set(SPLIT.train)
    assert (second[LABELS[second // 12] == 1] % 12 < 6).mean() > 0.8
    assert all(np.array_equal(seen["validation"][0], np.arange(15 * 12, 20 * 12)) for seen in rounds)
    assert [bags.sizes.tolist() for bags in embedded] == [[12] * 24] * 2


def test_no_validation_or_test_label_picks_a_patch(cache, rounds):
    """With one epoch there is no stopping to decide, which is all that validation labels may do in a round."""
    flipped = np.where(np.isin(np.arange(24), SPLIT.train), LABELS, 1 - LABELS)
    for labels in (LABELS, flipped):
        candidates(cache, labels, patch_epochs=1, score_threshold=0.5)
    assert len(rounds) == 4
    for honest, other in zip(rounds[:2], rounds[2:], strict=True):
        np.testing.assert_array_equal(honest["patients"], other["patients"])
        np.testing.assert_array_equal(honest["validation"], other["validation"])


def test_the_second_round_refines_the_weights_and_does_not_train_them_afresh(cache):
    """At the first round's rate it moves them nearly half as far again, which on smears undoes what they had learnt."""
    first, second = (bags.weights()["backbone.2.0.weight"] for bags in candidates(cache))
    pretrained = small_network().state_dict()["2.0.weight"]
    assert 0 < (second - first).norm() < 0.25 * (first - pretrained).norm()


@pytest.mark.parametrize(("spoilt", "kept"), [(0, "retrained"), (1, "first")])
def test_a_split_keeps_the_round_whose_head_validates_better(cache, monkeypatch, caplog, spoilt, kept):
    embedded = candidates(cache)
    noise = np.random.default_rng(0).normal(size=(24, 12, embedded[0].width)).astype(np.float32)
    embedded[spoilt] = MemoryBags.of(list(noise))
    tuner = tuner_of(cache, **TUNING)
    monkeypatch.setattr(tuner, "candidates", lambda *_: iter(embedded))
    with caplog.at_level(logging.INFO):
        model = tuner.fit(task_of(), 1, SPLIT)
    torch.testing.assert_close(model.encoder_weights, embedded[1 - spoilt].weights(), rtol=0, atol=0)
    assert (model.test_scores > 0.5).tolist() == LABELS[SPLIT.test].astype(bool).tolist()
    assert f"the {kept} encoder is kept" in caplog.text


def test_the_first_round_is_patch_tuning(cache):
    (alone,) = candidates(cache, finetune="patch")
    first, _ = candidates(cache)
    torch.testing.assert_close(first.weights(), alone.weights(), rtol=0, atol=0)
    torch.testing.assert_close(list(first.whole()), list(alone.whole()), rtol=0, atol=0)


def test_a_class_left_with_no_patch_skips_the_retraining_and_no_bag_is_emptied(cache, rounds, caplog):
    (bags,) = candidates(cache, score_threshold=0.9999, patch_epochs=1)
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
    labels = torch.tensor([0, 1, 0, 0, 0, 1])
    validation = np.arange(2, 6)
    loss = patches._PatchClasses(labels, 2, validation).loss(torch.tensor([[0, 1]]), balanced=True)
    even, leaning = (loss(torch.tensor([[[lean, 0.0]] * 4]), torch.tensor(validation)[None]) for lean in (0.0, 1.0))
    assert leaning > even == pytest.approx(np.log(2))
