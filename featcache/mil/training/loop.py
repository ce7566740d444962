"""The one training loop. It advances a group of splits at once, and each split ends as it would have alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from featcache.mil.data.bags import Bags, Indices
from featcache.mil.data.batches import BagBatch, BatchPlan, by_length, fetch, in_turn, sample, shuffled
from featcache.mil.heads.registry import HeadSpec
from featcache.mil.heads.scaled import ScaledHead, trains_in_groups
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.objectives import Loss, Objective
from featcache.mil.training.optimiser import Optimiser

INVERSE_TEMPERATURES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
# Long patience lets a head outlast the plateau before it finds rare patches. Once it has found them, this is enough.
SHORT_PATIENCE_EPOCHS = 4
SHORT_PATIENCE_STEPS = 20


@dataclass(frozen=True)
class LearningCurve:
    """A model's losses after each epoch, without penalties. It keeps the weights of its lowest validation loss."""

    train: list[float]
    validation: list[float]

    @property
    def best_epoch(self) -> int:
        """Counted from 0."""
        return int(np.argmin(np.nan_to_num(self.validation, nan=np.inf)))

    @property
    def best_loss(self) -> float:
        return self.validation[self.best_epoch]


@torch.no_grad()
def outputs_for(head: ScaledHead, bags: Bags, plans: Iterable[BatchPlan]) -> Tensor:
    """Apply the models to the batches, and return their (g, n, c) outputs."""
    outputs = head.shift[:, :0]
    for batch in fetch(bags, plans):
        # Joined at once: small results kept between large temporaries would stop the heap from being reused.
        outputs = torch.cat([outputs, head(batch.features, batch.mask, batch.coords)[0]], dim=1)
    return outputs


@torch.no_grad()
def standardise(head: ScaledHead, bags: Bags, train: Indices, config: TrainingConfig) -> None:
    """Give the head the mean and the standard deviation of what its first layer will see in training."""
    means = torch.empty(*train.shape, 1, bags.width, device=bags.device)
    within = torch.zeros_like(head.centre)
    done = 0
    for batch in fetch(bags, in_turn(bags, train, config.patches)):
        shares = (batch.mask / batch.mask.sum(-1, keepdim=True)).unsqueeze(2)
        mean = shares @ batch.features
        means[:, done : done + mean.shape[1]] = mean
        within += (shares @ (batch.features - mean).square_()).sum(1) / train.shape[1]
        done += mean.shape[1]
    between, centre = torch.var_mean(means, 1, correction=0)
    spread = (between if head.spec.averages else between + within).sqrt()
    head.centre.copy_(centre)
    head.factor.copy_(torch.where(spread > 1e-4 * centre.abs(), 1 / spread, 0).mT)  # 0 for a constant


def _calibrate(head: ScaledHead, bags: Bags, loss: Loss, plans: Iterable[BatchPlan], validation: Indices) -> Tensor:
    """Give each model the temperature at which its validation loss is least, and return that loss.

    The plain loss rises as soon as a model grows overconfident, often long before it ranks patients at its best.
    """
    head.inverse_temperature.fill_(1)
    outputs = outputs_for(head, bags, plans)
    patients = torch.tensor(validation, device=bags.device)
    least, which = torch.stack([loss(factor * outputs, patients) for factor in INVERSE_TEMPERATURES]).min(0)
    head.inverse_temperature.copy_(outputs.new_tensor(INVERSE_TEMPERATURES)[which].view(-1, 1, 1))
    return least


class _EarlyStopping:
    """Each model's curve, and its weights at its best epoch. An encoder belongs to the only model of its group.

    `patience` gives the epochs to wait, from a model's least loss.
    """

    def __init__(self, modules: nn.Module, models: int, patience: Callable[[float], int]) -> None:
        self.curves = [LearningCurve([], []) for _ in range(models)]
        self.running = set(range(models))
        self._modules = modules
        self._patience = patience
        self._best = {name: value.clone() for name, value in modules.state_dict().items()}

    def end_epoch(self, train_losses: Tensor, validation_losses: Tensor) -> None:
        losses = torch.stack([train_losses, validation_losses], 1).tolist()
        improved = [False] * len(self.curves)
        for model in sorted(self.running):
            curve = self.curves[model]
            curve.train.append(losses[model][0])
            curve.validation.append(losses[model][1])
            waited = len(curve.validation) - 1 - curve.best_epoch
            improved[model] = waited == 0
            if waited >= self._patience(curve.best_loss):
                self.running.remove(model)
        if any(improved):
            models = ... if all(improved) else torch.tensor(improved)
            for name, value in self._modules.state_dict().items():
                self._best[name][models] = value[models]

    def restore_best(self) -> None:
        self._modules.load_state_dict(self._best)


@contextmanager
def _seeded(spec: HeadSpec, seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generator for a plain head, whose initial weights and dropout come from it."""
    if trains_in_groups(spec):
        yield
        return
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def _fetch_steps(bags: Bags, plans: Iterable[BatchPlan], *, divide: bool) -> Iterator[list[BagBatch]]:
    """Yield each step's bags, as one batch or, to `divide` them, as several with less padding."""
    if not divide or bags.device.type != "cpu":
        return ([batch] for batch in fetch(bags, plans))
    return (list(fetch(bags, by_length(plan) if len(plan.patients) == 1 else [plan])) for plan in plans)


def train(
    spec: HeadSpec,
    bags: Bags,
    objective: Objective,
    config: TrainingConfig,
    *,
    patients: Indices,
    validation: Indices,
    seeds: Sequence[int],
    on_step: Callable[[], None] = lambda: None,
) -> tuple[ScaledHead, list[LearningCurve]]:
    """Train a model for each seed, on its row of (g, n) `patients`, and stop it by its row of `validation`.

    The head, and the bags' encoder if they have one, are left in evaluation mode at their best epoch.
    """
    rngs = [np.random.default_rng(seed) for seed in seeds]
    steps = config.steps(patients.shape[1])
    plans = (
        sample(bags, step_patients, config.patches, rngs, augment=config.augment)
        for step_patients in shuffled(patients, config.batch_size, rngs)
    )
    # Padding is skipped only where that changes no more than the rounding: no draw and no batch statistic.
    divide = trains_in_groups(spec) and not spec.averages and bags.encoder is None and not config.dropout
    if divide:
        validation = np.take_along_axis(validation, np.argsort(bags.sizes[validation], axis=1, kind="stable"), 1)
    validation_plans = list(in_turn(bags, validation, config.validation_patches, tight=divide))
    loss = objective.loss(torch.tensor(patients, device=bags.device), balanced=config.balanced)

    def patience(least_loss: float) -> int:
        if config.stops_when_separated and least_loss < objective.separated:
            return min(config.patience, max(SHORT_PATIENCE_EPOCHS, -(-SHORT_PATIENCE_STEPS // steps)))
        return config.patience

    with _seeded(spec, seeds[0], bags.device):
        head = ScaledHead(
            spec, width=bags.width, outputs=objective.outputs, hidden=config.hidden, dropout=config.dropout, seeds=seeds
        ).to(bags.device)
        modules = nn.ModuleList([head] if bags.encoder is None else [head, bags.encoder]).eval()
        if config.standardise:
            standardise(head, bags, patients, config)
        optimiser = Optimiser(head, bags.encoder, config, total_steps=steps * config.epochs)
        stopping = _EarlyStopping(modules, len(seeds), patience)
        for _ in range(config.epochs):
            modules.train()
            total = torch.zeros(len(seeds), device=bags.device)
            for batches in _fetch_steps(bags, islice(plans, steps), divide=divide):
                outputs = torch.cat([head(batch.features, batch.mask, batch.coords)[0] for batch in batches], 1)
                losses = loss(outputs, torch.cat([batch.patients for batch in batches], 1))
                optimiser.step(losses.sum())
                total += losses.detach()
                on_step()
            modules.eval()
            stopping.end_epoch(total / steps, _calibrate(head, bags, loss, validation_plans, validation))
            if not stopping.running:
                break
    stopping.restore_best()
    return head, stopping.curves
