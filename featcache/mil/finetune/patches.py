"""Chiu et al.'s patch encoder: it learns a patient's class from single patches, and for GDMIL learns again from the
patches that it gets right. Only the training patients' patches are ever chosen by their labels.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from featcache.mil.data.bags import Bags, Indices
from featcache.mil.data.batches import in_turn
from featcache.mil.finetune.bags import EmbeddedBags, Feed, PixelBags
from featcache.mil.finetune.stages import TunedPart
from featcache.mil.heads.registry import HEADS
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.loop import outputs_for, train
from featcache.mil.training.objectives import CrossEntropyObjective, Loss
from featcache_stats.common.errors import counted
from featcache_stats.splits import Split

RATE = 1e-3
BATCH_SIZE = 16
PATIENCE = 2
VALIDATION_PATCHES = 16  # of each patient, evenly spaced
# The second round's share of the first's learning rates. Its patches are those that already look like their label,
# often by chance, and at the full rate the encoder unlearns the signal to fit them.
RETRAINING_SHARE = 0.1

log = logging.getLogger(__name__)


def patch_config(epochs: int, rate: float | None) -> TrainingConfig:
    return TrainingConfig(
        epochs=epochs,
        patience=PATIENCE,
        batch_size=BATCH_SIZE,
        learning_rate=RATE,
        encoder_rate=rate or RATE,
        balanced=True,
        augment=True,  # where the feed does
        standardise=False,
    )


def balanced(labels: Indices, rng: np.random.Generator) -> Indices:
    """Draw the positions of as many of each class as the rarest has."""
    classes, counts = np.unique(labels, return_counts=True)
    drawn = [rng.choice(np.flatnonzero(labels == label), counts.min(), replace=False) for label in classes]
    return np.sort(np.concatenate(drawn))


class _PatchClasses(CrossEntropyObjective):
    """Cross-entropy with the classes weighted equally in training, and again among the `validation` patches.

    Without the latter, an epoch that leans to the commoner class would look the best.
    """

    def __init__(self, labels: Tensor, outputs: int, validation: Indices) -> None:
        self.labels = labels
        self.outputs = outputs
        self._validation = torch.from_numpy(validation)

    def loss(self, train: Tensor, *, balanced: bool) -> Loss:
        weights = torch.zeros(len(self.labels))
        for part in (train[0].cpu(), self._validation):
            weights[part] = self._weights(part[None], balanced)[0, self.labels[part]]
        labels = self.labels.to(train.device)
        weights = weights.to(train.device)
        return lambda outputs, patches: (
            functional.cross_entropy(outputs.mT, labels[patches], reduction="none") * weights[patches]
        ).mean(1)


@dataclass(frozen=True)
class PatchTraining:
    """The training of one split's encoder, in which every patch is a bag of its own with its patient's label."""

    feed: Feed
    sizes: Indices  # of the patients' bags
    objective: CrossEntropyObjective
    config: TrainingConfig
    split: Split
    seed: int

    def rounds(self, tuned: TunedPart, threshold: float | None, name: str) -> Iterator[Bags]:
        """Train `tuned`, and yield the patients' bags as it embeds them.

        With a `threshold`, train it on with the patches that score above that, and yield the bags again.
        """
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        labels = self.objective.labels.numpy()[owners]
        singles = PixelBags(self.feed, tuned, [1] * len(owners))
        patches = np.flatnonzero(np.isin(owners, self.split.train))
        drawn = patches[balanced(labels[patches], np.random.default_rng(self.seed))]
        tuned.adapts = True
        classifier = self._train(singles, labels, drawn, self.config)
        yield self._embedded(tuned)
        if threshold is None:
            return
        classifier.inverse_temperature.fill_(1)  # the threshold is on the network's own scores, uncalibrated
        scores = outputs_for(classifier, singles, in_turn(singles, patches[None], None))[0].softmax(-1).cpu()
        kept = patches[discriminative(scores, torch.from_numpy(labels[patches]), threshold).numpy()]
        if set(labels[kept]) != set(labels[patches]):
            log.warning(
                "%s: a class has no patch that scores above %g, so the encoder is not retrained", name, threshold
            )
            return
        left_out = counted(len(self.split.train) - len(set(owners[kept])), "patient")
        log.info("%s: retraining on %d of %d training patches, none from %s", name, len(kept), len(patches), left_out)
        slower = replace(
            self.config,
            learning_rate=RETRAINING_SHARE * self.config.learning_rate,
            encoder_rate=RETRAINING_SHARE * self.config.encoder_rate,
        )
        self._train(singles, labels, kept, slower)
        yield self._embedded(tuned)

    def _train(self, singles: PixelBags, labels: Indices, patches: Indices, config: TrainingConfig) -> ScaledHead:
        """Train the encoder on these patches, with a new linear classifier, and return the classifier."""
        starts = np.cumsum(self.sizes) - self.sizes
        validation = np.concatenate(
            [starts[bag] + _evenly(self.sizes[bag], VALIDATION_PATCHES) for bag in self.split.validation]
        )
        objective = _PatchClasses(torch.from_numpy(labels), self.objective.outputs, validation)
        classifier, _ = train(
            HEADS["linear"], singles, objective, config,
            patients=patches[None], validation=validation[None], seeds=[self.seed],
        )  # fmt: skip
        return classifier

    def _embedded(self, tuned: TunedPart) -> Bags:
        return EmbeddedBags(PixelBags(self.feed, tuned, self.sizes.tolist()))


def discriminative(probabilities: Tensor, labels: Tensor, threshold: float) -> Tensor:
    """Which patches are classed rightly, with a probability above `threshold`."""
    best, classed = probabilities.max(-1)
    return (classed == labels) & (best > threshold)


def _evenly(size: int, most: int) -> Indices:
    count = min(size, most)
    return np.arange(count) * size // count
