from types import SimpleNamespace

import numpy as np
import pytest

from featcache.mil.finetune.choice import better_round


def model(right, labels, classes):
    """A model that gives each validation patient's own class these probabilities."""
    right = np.array(right)[:, None]
    scores = np.where(np.eye(classes, dtype=bool)[labels], right, (1 - right) / (classes - 1))
    curve = SimpleNamespace(best_loss=-np.log(right.clip(1e-9)).mean())
    return SimpleNamespace(number=1, curve=curve, validation_scores=scores[:, 1] if classes == 2 else scores)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("right", "kept"),
    [
        ([0.7, 0.8, 0.7, 0.6], True),
        ([0.9, 0.4, 0.9, 0.5], False),  # better on average, by less than its standard error
        ([0.6, 0.6, 0.6, 0.6], False),
        ([0.5, 0.5, 0.4, 0.5], False),
        ([1.0, 1.0, 1.0, 0.0], False),
        ([0.9], False),
    ],
)
def test_the_retrained_model_must_be_clearly_better(right, kept, classes):
    labels = np.arange(len(right)) % classes
    first = model([0.6] * len(right), labels, classes)
    retrained = model(right, labels, classes)
    assert better_round(first, retrained, labels) is (retrained if kept else first)
