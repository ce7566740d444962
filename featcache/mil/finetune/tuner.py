"""Fine-tuning as `fit-mil`, `predict` and `heatmap` see it: bags for each split, from an encoder of its own."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from featcache.cache.store import FeatureSet
from featcache.encoders.networks import build_network
from featcache.encoders.resolve import from_embedding
from featcache.encoders.runtime import scaled_batch
from featcache.mil.data.bags import Bags
from featcache.mil.data.cohort import Patient
from featcache.mil.finetune import estimate
from featcache.mil.finetune.bags import Feed, PixelBags
from featcache.mil.finetune.choice import better_round
from featcache.mil.finetune.config import FinetuneConfig
from featcache.mil.finetune.inputs import CachedPixels, read_ahead, spooled
from featcache.mil.finetune.patches import BATCH_SIZE, PatchTraining, patch_config
from featcache.mil.finetune.stages import TunedPart, divide
from featcache.mil.training.cross_validation import TrainingTask, fit_group
from featcache.mil.training.models import SplitModel
from featcache.mil.training.objectives import CrossEntropyObjective
from featcache.progress import duration, progress_bar
from featcache_stats.common.errors import UsageError, counted
from featcache_stats.splits import Split

PIECE = 64  # patches of the usual size whose activations are held at once: Jiang's whole step

log = logging.getLogger(__name__)


class Tuner:
    """An encoder and a cohort's cached pixels. What it computes for all splits has seen no outcome."""

    def __init__(
        self,
        config: FinetuneConfig,
        feature_set: FeatureSet,
        patients: Sequence[Patient],
        device: torch.device,
        encoder: Any = None,
        coords: NDArray[np.float32] | None = None,
    ) -> None:
        embedding = feature_set.recipe.embedding
        spec = from_embedding(embedding, encoder)
        if spec.library == "built-in":
            raise UsageError(f'set "{feature_set.name}" was made by colors, which has no weights to fine-tune')
        network, width = build_network(spec, embedding["patch_size"])
        if not any(True for _ in network.parameters()):
            raise UsageError(f'encoder "{spec.name}" has no weights to fine-tune')
        pixels = CachedPixels(feature_set, patients, spec.stain)
        stages = config.tuned_stages if config.freeze else None
        frozen, self._untuned = divide(network, stages, pixels[np.arange(1)])
        self._untuned.to(device)
        if frozen is not None:
            frozen.to(device)
        self._config = config
        self._coords = coords
        self._sizes = [patient.patches for patient in patients]
        piece = max(BATCH_SIZE, scaled_batch(PIECE, embedding["patch_size"]))
        self._feed = Feed(
            inputs=pixels, frozen=frozen, augments=config.augments_pixels, width=width, piece=piece, device=device
        )
        if frozen is not None and not config.augments_pixels:
            self._feed = replace(self._feed, inputs=spooled(self._frozen_outputs(frozen)), frozen=None)

    def _frozen_outputs(self, frozen: nn.Module) -> Iterator[Tensor]:
        """They are kept in bfloat16, which halves the file and, unlike float16, holds any activation."""
        feed = self._feed
        total = sum(self._sizes)
        pieces = np.array_split(np.arange(total), -(-total // (feed.piece // 4)))
        with progress_bar("Frozen stages", total=total, unit="patch") as bar:
            for pixels in read_ahead(feed.inputs, pieces, feed.device):
                yield frozen(pixels).bfloat16()
                bar.update(len(pixels))

    def _pixel_bags(self, tuned: TunedPart) -> PixelBags:
        bags = PixelBags(self._feed, tuned, self._sizes)
        bags.coords = self._coords
        return bags

    def announce(self, task: TrainingTask, splits: Mapping[int, Split]) -> None:
        """Say how long these splits can take, from the time of one training step."""
        config = self._config
        sizes = np.array(self._sizes)
        if config.finetune == "end-to-end":
            work = [estimate.end_to_end(sizes, split, task.configs) for split in splits.values()]
        else:
            labels = cast(CrossEntropyObjective, task.objective).labels.numpy()
            rounds = 2 if config.finetune == "gdmil" else 1
            work = [estimate.on_patches(sizes, labels, split, config.patch_epochs, rounds) for split in splits.values()]
        seconds = estimate.seconds_a_pass(self._pixel_bags(copy.deepcopy(self._untuned))) * sum(work)
        log.info(
            "Fine-tuning %s on %s will take up to about %s, and less where training stops early",
            counted(len(splits), "split"), self._feed.device, duration(seconds),
        )  # fmt: skip

    def candidates(self, task: TrainingTask, number: int, split: Split) -> Iterator[Bags]:
        """Yield the bags to train this split's head on.

        End to end, their encoder is yet to train. Otherwise they are embedded after each round of patch training.
        """
        config = self._config
        tuned = copy.deepcopy(self._untuned)
        if config.finetune == "end-to-end":
            yield self._pixel_bags(tuned)
            return
        training = PatchTraining(
            self._feed,
            np.array(self._sizes),
            cast(CrossEntropyObjective, task.objective),
            patch_config(config.patch_epochs, config.encoder_rate),
            split,
            task.seed_of(number),
        )
        threshold = config.score_threshold if config.finetune == "gdmil" else None
        for bags in training.rounds(tuned, threshold, f"Split {number}"):
            bags.coords = self._coords
            yield bags

    def fit(self, task: TrainingTask, number: int, split: Split) -> SplitModel:
        """Train this split's encoder and head. For GDMIL that is a head after each round, of which one is kept."""
        first, *retrained = (fit_group(task, bags, {number: split})[0] for bags in self.candidates(task, number, split))
        if not retrained:
            return first
        labels = cast(CrossEntropyObjective, task.objective).labels.numpy()
        return better_round(first, retrained[0], labels[split.validation])

    def saved(self, weights: Mapping[str, Tensor]) -> Bags:
        """The bags as the encoder with these tuned weights sees them."""
        tuned = copy.deepcopy(self._untuned).requires_grad_(False)
        tuned.load_weights(weights)
        return self._pixel_bags(tuned)
