"""Cross-validation: a model for each split, and the pooled scores of the patients that each one never saw."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featcache.mil.data.bags import Bags, Indices, MemoryBags, averaged
from featcache.mil.data.batches import batch_patches, in_turn
from featcache.mil.heads.base import Head
from featcache.mil.heads.registry import HEADS
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.loop import Curve, outputs_for, train
from featcache.mil.training.objectives import OBJECTIVES, Objective
from featcache.mil.training.presets import schedules_for
from featcache.mil.training.streams import side_by_side
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError
from featcache_stats.outcomes import Outcome
from featcache_stats.splits import Split


@dataclass(frozen=True)
class Model:
    """The model of one split, and its scores for that split's validation and test patients."""

    number: int  # of the split, from 1
    weights: dict[str, Tensor]
    encoder_weights: dict[str, Tensor]  # empty unless the encoder was tuned
    candidate: int  # the schedule that did best on the validation patients
    curve: Curve
    validation_scores: Floats
    test_scores: Floats


@dataclass(frozen=True)
class Task:
    """What is to be learnt, and how. Each split chooses among the `schedules` by its own validation loss."""

    head: type[Head]
    objective: Objective
    schedules: Sequence[TrainingConfig]
    seed: int

    @property
    def needs_only_means(self) -> bool:
        return self.head.averages and all(each.patches is None and not each.augment for each in self.schedules)

    def seed_of(self, number: int) -> int:
        """Return the seed of a split, which depends on no other split."""
        return int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])


def groups(task: Task, bags: Bags, splits: Mapping[int, Split]) -> list[dict[int, Split]]:
    """Divide the splits into groups that advance in one computation: of equal sizes, and one batch in all."""
    largest = int(bags.sizes.max())
    # A model's weights, gradients and Adam's two moments take the room of four patches for each hidden unit.
    load = max(each.batch_size * min(each.patches or largest, largest) + 4 * each.hidden for each in task.schedules)
    size = max(1, batch_patches(bags) // load) if bags.encoder is None else 1
    alike: dict[tuple[int, ...], list[int]] = {}
    for number, split in splits.items():
        alike.setdefault((len(split.train), len(split.validation), len(split.test)), []).append(number)
    parts = [part for numbers in alike.values() for part in np.array_split(numbers, -(-len(numbers) // size))]
    return [{number: splits[number] for number in part.tolist()} for part in parts]


def whole_bag_outputs(head: Head, bags: Bags, patients: Indices) -> Tensor:
    """Apply each model to every patch of its (g, n) patients."""
    by_size = np.argsort(bags.sizes[patients], axis=1, kind="stable")  # for less padding
    outputs = outputs_for(head, bags, in_turn(bags, np.take_along_axis(patients, by_size, 1), None))
    return outputs.take_along_dim(torch.from_numpy(by_size.argsort(1)).to(outputs.device).unsqueeze(-1), 1)


def scores_of(head: Head, objective: type[Objective] | Objective, outputs: Tensor) -> Floats:
    """Turn a head's (g, n, c) outputs into scores, in double precision so that no probability rounds to 1."""
    return objective.scores(outputs.cpu().double() * head.scale.cpu() + head.shift.cpu()).numpy()


def _rescale(
    head: Head, objective: Objective, bags: Bags, schedule: TrainingConfig, patients: Indices, validation: Indices
) -> Floats:
    """Put the trained models on the common scale, and return the validation patients' scores on it."""
    outputs, drift = whole_bag_outputs(head, bags, validation), torch.zeros_like(head.shift)
    if head.drifts:
        sampled = outputs_for(head, bags, in_turn(bags, validation, schedule.patches))
        drift = (outputs - sampled).mean(1, keepdim=True)
    trained_on = torch.tensor(patients, device=bags.device)
    shift, head.scale = objective.rescaling(trained_on, outputs - drift, balanced=schedule.balanced)
    head.shift = shift - drift * head.scale
    return scores_of(head, objective, outputs)


def fit_group(
    task: Task, bags: Bags, splits: Mapping[int, Split], on_step: Callable[[], None] = lambda: None
) -> list[Model]:
    """Train and score one of the `groups`."""
    encoder_weights = bags.weights  # of these bags, and not of their means
    if task.needs_only_means and bags.encoder is None:
        bags = averaged(bags)
    patients, validation, test = (
        np.stack([getattr(split, role) for split in splits.values()]) for role in ("train", "validation", "test")
    )
    seeds = [task.seed_of(number) for number in splits]
    untuned = deepcopy(bags.encoder.state_dict()) if bags.encoder is not None else {}
    best: dict[int, Model] = {}
    for candidate, schedule in enumerate(task.schedules):
        if bags.encoder is not None:
            bags.encoder.load_state_dict(untuned)
        head, curves = train(
            task.head, bags, task.objective, schedule,
            patients=patients, validation=validation, seeds=seeds, on_step=on_step,
        )  # fmt: skip
        better = [
            (row, number)
            for row, number in enumerate(splits)
            if curves[row].best_loss < (best[number].curve.best_loss if number in best else np.inf)
        ]
        if not better:
            continue
        validation_scores = _rescale(head, task.objective, bags, schedule, patients, validation)
        test_scores = scores_of(head, task.objective, whole_bag_outputs(head, bags, test))
        for row, number in better:
            best[number] = Model(
                number,
                {name: value[row : row + 1].cpu().clone() for name, value in head.state_dict().items()},
                {name: value.detach().cpu().clone() for name, value in encoder_weights().items()},
                candidate,
                curves[row],
                validation_scores[row],
                test_scores[row],
            )
    for number in splits:
        if number not in best or not np.isfinite(best[number].test_scores).all():
            raise DataError(f"split {number}: training diverged; lower --learning-rate")
    return [best[number] for number in splits]


def fit_splits(
    task: Task, bags: Bags, splits: Mapping[int, Split], on_step: Callable[[], None] = lambda: None
) -> Generator[Model, None, None]:
    """Yield the model of each split as it is finished."""
    if task.needs_only_means:
        bags = averaged(bags)

    def work(group: Mapping[int, Split], heed: Callable[[], None]) -> list[Model]:
        def step() -> None:
            heed()
            on_step()

        return fit_group(task, bags, group, step)

    for models in side_by_side(work, groups(task, bags, splits), bags.device):
        yield from models


def pooled(models: Iterable[Model], splits: Sequence[Split], patients: int) -> Floats:
    """Average each patient's test scores. A patient whom no split tests gets NaN."""
    ordered = sorted(models, key=lambda model: model.number)
    tested = np.concatenate([splits[model.number - 1].test for model in ordered])
    scores = np.concatenate([model.test_scores for model in ordered])
    totals = np.zeros((patients, *scores.shape[1:]))
    np.add.at(totals, tested, scores)
    counts = np.bincount(tested, minlength=patients)
    return (totals.T / np.where(counts, counts, np.nan)).T


def cross_validate(
    arrays: Sequence[NDArray[Any]],
    outcome: Outcome,
    splits: Sequence[Split],
    *,
    head: str = "mean",
    seed: int = 0,
    **settings: Any,
) -> Floats:
    """Train as `fit-mil` does on these (patches, features) bags, and return the pooled out-of-sample scores.

    `settings` are fields of `TrainingConfig`, in place of the head's defaults.
    """
    task = Task(HEADS[head], OBJECTIVES[outcome.loss](outcome), schedules_for(head, settings, {}), seed)
    return pooled(fit_splits(task, MemoryBags.of(arrays), dict(enumerate(splits, 1))), splits, len(outcome))
