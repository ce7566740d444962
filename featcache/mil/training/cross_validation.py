"""Cross-validation: a model for each split, and the pooled scores of the patients that each one never saw."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from featcache.mil.data.bags import Bags, averaged
from featcache.mil.data.batches import batch_patches
from featcache.mil.heads.registry import HeadSpec
from featcache.mil.heads.scaled import trains_in_groups
from featcache.mil.training.closed_form import solve
from featcache.mil.training.combining import combined
from featcache.mil.training.config import TrainingConfig, by_member, check_batch_size
from featcache.mil.training.estimate import TrainingTimer
from featcache.mil.training.loop import train
from featcache.mil.training.models import SplitModel
from featcache.mil.training.objectives import OBJECTIVES, Objective
from featcache.mil.training.scoring import rescale, scores_of, whole_bag_outputs
from featcache.mil.training.streams import side_by_side
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError
from featcache_stats.outcomes import Outcome
from featcache_stats.splits import Split


@dataclass(frozen=True)
class TrainingTask:
    """What is to be learnt, and how. Each split chooses among the `configs` by its own validation loss.

    Where they name several heads or feature sets, it chooses for each of these members, and then combines them.
    """

    head: HeadSpec
    objective: Objective
    configs: Sequence[TrainingConfig]
    seed: int

    @classmethod
    def of(cls, head: HeadSpec, outcome: Outcome, configs: Sequence[TrainingConfig], seed: int) -> Self:
        check_batch_size(outcome.loss, configs)
        return cls(head, OBJECTIVES[outcome.loss](outcome), configs, seed)

    @property
    def needs_only_means(self) -> bool:
        return self.head.averages and all(config.patches is None and not config.augment for config in self.configs)

    @property
    def members(self) -> list["TrainingTask"]:
        """The task of each head on each feature set."""
        parts = ([self.configs[place] for place in places] for places in by_member(self.configs))
        return [replace(self, head=self.head.member(configs[0].head), configs=configs) for configs in parts]

    def seed_of(self, number: int) -> int:
        """Return the seed of a split, which depends on no other split."""
        return int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])


@dataclass(frozen=True)
class Job:
    """One member, to be trained on one of its `groups`."""

    task: TrainingTask
    candidates: list[int]  # the places of its configurations among those of all the members
    bags: Bags
    splits: dict[int, Split]


def groups(task: TrainingTask, bags: Bags, splits: Mapping[int, Split]) -> list[dict[int, Split]]:
    """Divide the splits into groups that advance in one computation: of equal sizes, and one batch in all."""
    largest = int(bags.sizes.max())
    # A model's weights, gradients and Adam's two moments take the room of four patches for each hidden unit.
    load = max(
        config.batch_size * min(config.patches or largest, largest) + 4 * config.hidden for config in task.configs
    )
    together = bags.encoder is None and trains_in_groups(task.head) and not task.head.solved
    size = max(1, batch_patches(bags) // load) if together else 1
    alike: dict[tuple[int, ...], list[int]] = {}
    for number, split in splits.items():
        alike.setdefault((len(split.train), len(split.validation), len(split.test)), []).append(number)
    parts = [part for numbers in alike.values() for part in np.array_split(numbers, -(-len(numbers) // size))]
    return [{number: splits[number] for number in part.tolist()} for part in parts]


def fit_group(
    task: TrainingTask, bags: Bags, splits: Mapping[int, Split], on_step: Callable[[], None] = lambda: None
) -> list[SplitModel]:
    """Train and score one of the `groups`."""
    if task.head.solved:
        best = {
            number: solve(task.head, bags, task.objective, task.configs[0], number, split, task.seed_of(number))
            for number, split in splits.items()
        }
    else:
        best = _best_trained(task, bags, splits, on_step)
    for number in splits:
        if number not in best or not np.isfinite(best[number].test_scores).all():
            raise DataError(f"split {number}: training diverged; lower --learning-rate")
    return [best[number] for number in splits]


def _best_trained(
    task: TrainingTask, bags: Bags, splits: Mapping[int, Split], on_step: Callable[[], None]
) -> dict[int, SplitModel]:
    """Train each configuration, and keep each split's best. A split on which all diverged has none."""
    encoder_weights = bags.weights  # of these bags, and not of their means
    if task.needs_only_means and bags.encoder is None:
        bags = averaged(bags)
    patients = np.stack([split.train for split in splits.values()])
    validation = np.stack([split.validation for split in splits.values()])
    test = np.stack([split.test for split in splits.values()])
    seeds = [task.seed_of(number) for number in splits]
    untuned = deepcopy(bags.encoder.state_dict()) if bags.encoder is not None else {}
    best: dict[int, SplitModel] = {}
    for candidate, config in enumerate(task.configs):
        if bags.encoder is not None:
            bags.encoder.load_state_dict(untuned)
        head, curves = train(
            task.head, bags, task.objective, config,
            patients=patients, validation=validation, seeds=seeds, on_step=on_step,
        )  # fmt: skip
        better = [
            (row, number)
            for row, number in enumerate(splits)
            if curves[row].best_loss < (best[number].curve.best_loss if number in best else np.inf)
        ]
        if not better:
            continue
        validation_scores = rescale(head, task.objective, bags, config, patients, validation)
        test_scores = scores_of(head, task.objective, whole_bag_outputs(head, bags, test))
        for row, number in better:
            best[number] = SplitModel(
                number=number,
                weights=head.weights_of(row),
                encoder_weights={name: value.detach().cpu().clone() for name, value in encoder_weights().items()},
                candidate=candidate,
                curve=curves[row],
                validation_scores=validation_scores[row],
                test_scores=test_scores[row],
            )
    return best


def _jobs(task: TrainingTask, sets: Sequence[Bags], splits: Mapping[int, Split]) -> list[Job]:
    """List each member's `groups`, in an order that finishes the first splits first."""
    listed = []
    means = cache(lambda place: averaged(sets[place]))
    for member, places in zip(task.members, by_member(task.configs), strict=True):
        place = member.configs[0].feature_set
        bags = means(place) if member.needs_only_means else sets[place]
        listed += [Job(member, places, bags, group) for group in groups(member, bags, splits)]
    return sorted(listed, key=lambda job: min(job.splits))


def fit_splits(
    task: TrainingTask, bags: Bags | Sequence[Bags], splits: Mapping[int, Split]
) -> Generator[SplitModel, None, None]:
    """Yield the model of each split as it is finished. `bags` may be those of each of several feature sets."""
    sets = [bags] if isinstance(bags, Bags) else bags
    jobs = _jobs(task, sets, splits)

    def is_timed(job: Job) -> bool:
        """Only like steps can be counted: those on patches if there are any, and else those on means."""
        return not job.task.head.solved and job.task.needs_only_means == task.needs_only_means

    timer = TrainingTimer(
        (config, len(job.splits[min(job.splits)].train))
        for job in filter(is_timed, jobs)
        for config in job.task.configs
    )

    def work(job: Job, check_cancelled: Callable[[], None] = lambda: None) -> list[SplitModel]:
        def step() -> None:
            check_cancelled()
            if is_timed(job):
                timer.step()

        models = fit_group(job.task, job.bags, job.splits, step)
        return [replace(model, candidate=job.candidates[model.candidate]) for model in models]

    members = task.members
    # A plain head draws from torch's one generator, so its splits take turns.
    results = (
        side_by_side(work, jobs, sets[0].device) if trains_in_groups(members[0].head) else (work(job) for job in jobs)
    )
    trained: dict[int, list[SplitModel]] = {number: [] for number in splits}
    with closing(results):
        for model in chain.from_iterable(results):
            trained[model.number].append(model)
            if len(trained[model.number]) == len(members):
                models = sorted(trained.pop(model.number), key=lambda member: member.candidate)
                priors = [task.configs[member.candidate].prior for member in models]
                validation = splits[model.number].validation
                yield model if len(models) == 1 else combined(models, priors, task.objective, validation)


def pooled(models: Iterable[SplitModel], splits: Sequence[Split], patients: int) -> Floats:
    """Average each patient's test scores. A patient whom no split tests gets NaN."""
    ordered = sorted(models, key=lambda model: model.number)
    tested = np.concatenate([splits[model.number - 1].test for model in ordered])
    scores = np.concatenate([model.test_scores for model in ordered])
    totals = np.zeros((patients, *scores.shape[1:]))
    np.add.at(totals, tested, scores)
    counts = np.bincount(tested, minlength=patients)
    return (totals.T / np.where(counts, counts, np.nan)).T


def curve_table(models: Iterable[SplitModel]) -> pd.DataFrame:
    """List the losses of each split after each epoch."""

    def rows(model: SplitModel) -> pd.DataFrame:
        epochs = np.arange(len(model.curve.train))
        return pd.DataFrame(
            {
                "split": model.number,
                "epoch": epochs + 1,
                "train_loss": np.round(model.curve.train, 6),
                "validation_loss": np.round(model.curve.validation, 6),
                "chosen": epochs == model.curve.best_epoch,
            }
        )

    return pd.concat(map(rows, models), ignore_index=True)
