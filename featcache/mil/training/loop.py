"""The one training loop. It advances a group of splits at once, and each split ends as it would have alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from featcache.mil.data.bags import Bags, Indices
from featcache.mil.data.batches import Batch, fetch, in_turn, sample, shuffled
from featcache.mil.heads.base import GroupRNG, Head, Shape
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.objectives import Loss, Objective
from featcache.mil.training.optimiser import Optimiser

SHARPNESS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Curve:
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
def outputs_for(head: Head, bags: Bags, batches: Iterable[Batch]) -> Tensor:
    """Apply the models to the batches, and return their (g, n, c) outputs."""
    outputs = head.shift[:, :0]
    for _, features, mask in fetch(bags, batches):
        # Joined at once: small results kept between large temporaries would stop the heap from being reused.
        outputs = torch.cat([outputs, head(features, mask)[0]], dim=1)
    return outputs


@torch.no_grad()
def _standardise(head: Head, bags: Bags, train: Indices, schedule: TrainingConfig) -> None:
    """Give the head the mean and the standard deviation of what its first layer will see in training."""
    means = torch.empty(*train.shape, 1, bags.width, device=bags.device)
    within, done = torch.zeros_like(head.project.centre), 0
    for _, features, mask in fetch(bags, in_turn(bags, train, schedule.patches)):
        shares = (mask / mask.sum(-1, keepdim=True)).unsqueeze(2)
        means[:, done : done + mask.shape[1]] = mean = shares @ features
        within += (shares @ (features - mean).square_()).sum(1) / train.shape[1]
        done += mask.shape[1]
    between, centre = torch.var_mean(means, 1, correction=0)
    spread = (between if head.averages else between + within).sqrt()
    head.project.centre.copy_(centre)
    head.project.factor.copy_(torch.where(spread > 1e-4 * centre.abs(), 1 / spread, 0).mT)  # 0 for a constant


def _calibrate(head: Head, bags: Bags, loss: Loss, checks: Iterable[Batch], validation: Indices) -> Tensor:
    """Give each model the sharpness at which its validation loss is least, and return that loss.

    The plain loss rises as soon as a model grows overconfident, often long before it ranks patients at its best.
    """
    head.sharpness.fill_(1)
    outputs, patients = outputs_for(head, bags, checks), torch.tensor(validation, device=bags.device)
    least, which = torch.stack([loss(factor * outputs, patients) for factor in SHARPNESS]).min(0)
    head.sharpness.copy_(outputs.new_tensor(SHARPNESS)[which].view(-1, 1, 1))
    return least


class _Best:
    """Each model's weights at its best epoch so far. An encoder belongs to the only model of its group."""

    def __init__(self, modules: nn.Module) -> None:
        self._modules = modules
        self._state = {name: value.clone() for name, value in modules.state_dict().items()}

    def keep(self, improved: list[bool]) -> None:
        models = ... if all(improved) else torch.tensor(improved)
        if any(improved):
            for name, value in self._modules.state_dict().items():
                self._state[name][models] = value[models]

    def restore(self) -> None:
        self._modules.load_state_dict(self._state)


def train(
    kind: type[Head],
    bags: Bags,
    objective: Objective,
    schedule: TrainingConfig,
    *,
    patients: Indices,
    validation: Indices,
    seeds: Sequence[int],
    on_step: Callable[[], None] = lambda: None,
) -> tuple[Head, list[Curve]]:
    """Train a model for each seed, on its row of (g, n) `patients`, and stop it by its row of `validation`.

    The head, and the bags' encoder if they have one, are left in evaluation mode at their best epoch.
    """
    head = kind(Shape(bags.width, schedule.hidden, objective.outputs), GroupRNG(seeds)).to(bags.device)
    head.dropout = schedule.dropout
    modules = nn.ModuleList([head] if bags.encoder is None else [head, bags.encoder]).eval()
    if schedule.standardise:
        _standardise(head, bags, patients, schedule)

    rngs = [np.random.default_rng(seed) for seed in seeds]
    steps = schedule.steps(patients.shape[1])
    batches = (
        sample(bags, each, schedule.patches, rngs, augment=schedule.augment)
        for each in shuffled(patients, schedule.batch_size, rngs)
    )
    checks = list(in_turn(bags, validation, schedule.validation_patches))
    loss = objective.loss(torch.tensor(patients, device=bags.device), balanced=schedule.balanced)
    optimiser = Optimiser(head, bags.encoder, schedule, total_steps=steps * schedule.epochs)
    curves, best = [Curve([], []) for _ in seeds], _Best(modules)
    running = set(range(len(seeds)))

    for epoch in range(schedule.epochs):
        modules.train()
        total = torch.zeros(len(seeds), device=bags.device)
        for batch_patients, features, mask in fetch(bags, islice(batches, steps)):
            losses = loss(head(features, mask)[0], batch_patients)
            optimiser.step(losses.sum())
            total += losses.detach()
            on_step()
        modules.eval()
        checked = _calibrate(head, bags, loss, checks, validation)
        improved = [False] * len(seeds)
        for model, (train_loss, validation_loss) in enumerate(torch.stack([total / steps, checked], 1).tolist()):
            if model in running:
                curves[model].train.append(train_loss)
                curves[model].validation.append(validation_loss)
                waited = epoch - curves[model].best_epoch
                improved[model] = waited == 0
                if waited == schedule.patience:
                    running.remove(model)
        best.keep(improved)
        if not running:
            break
    best.restore()
    return head, curves
