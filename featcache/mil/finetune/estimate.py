"""The longest that fine-tuning can take. Work is counted in passes: one patch, forwards and backwards."""

import time
from collections.abc import Sequence

import numpy as np

from featcache.mil.data.bags import Bags, Indices, Pick
from featcache.mil.finetune.patches import BATCH_SIZE, VALIDATION_PATCHES
from featcache.mil.training.config import TrainingConfig
from featcache_stats.splits import Split

_FORWARD = 1 / 3  # of a pass


def seconds_a_pass(bags: Bags) -> float:
    """Time a step of bags that are then thrown away. The first step only warms up."""
    step = Pick(np.zeros(BATCH_SIZE, np.intp), np.arange(BATCH_SIZE) % bags.sizes[0])
    ends = []
    for features in bags.features([step, step]):
        features.sum().backward()
        features.cpu()  # waits for a GPU
        ends.append(time.perf_counter())
    return (ends[1] - ends[0]) / BATCH_SIZE


def end_to_end(sizes: Indices, split: Split, configs: Sequence[TrainingConfig]) -> float:
    passes = 0.0
    for config in configs:
        once = _sampled(sizes[split.train], config.patches)
        epoch = once * (config.epoch_steps * min(1, config.batch_size / len(split.train)) if config.epoch_steps else 1)
        passes += config.epochs * (epoch + _FORWARD * _sampled(sizes[split.validation], config.validation_patches))
        passes += _FORWARD * (once + sizes[split.validation].sum() + sizes[split.test].sum())
    return passes


def on_patches(sizes: Indices, labels: Indices, split: Split, epochs: int, rounds: int) -> float:
    by_class = np.bincount(labels[split.train], sizes[split.train])
    first = by_class[by_class > 0].min() * np.count_nonzero(by_class)
    second = by_class.sum()
    checking = _FORWARD * _sampled(sizes[split.validation], VALIDATION_PATCHES)
    retraining = _FORWARD * second + epochs * (second + checking)
    return epochs * (first + checking) + (rounds - 1) * retraining + rounds * _FORWARD * sizes.sum()


def _sampled(sizes: Indices, most: int | None) -> int:
    return int(np.minimum(sizes, most or sizes).sum())
