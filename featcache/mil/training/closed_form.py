"""Fitting the `extremes` head, which takes no steps: ridge regression on the residuals of a model that knows nothing.

Those residuals are the loss's gradient at zero: the centred value or class, or for survival the martingale residual.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from featcache.mil.data.bags import Bags, Indices
from featcache.mil.data.batches import fetch, in_turn
from featcache.mil.heads.extremes import BASIS, ExtremesHead
from featcache.mil.heads.grouped import Standardisation
from featcache.mil.heads.registry import HeadSpec
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.loop import LearningCurve, standardise
from featcache.mil.training.objectives import Loss, Objective

PATCHES_FOR_DIRECTIONS = 32  # of each training patient
POWER_ITERATIONS = 3
PENALTY = 0.5  # beside a kernel whose diagonal has a mean of 1
# The validation patients choose a factor on the outputs, under a prior that keeps a few of them from choosing wildly.
LOG2_FACTORS = np.arange(-2, 4.1, 0.25)
PRIOR_SPREAD = 0.3


def _draw_directions(head: ScaledHead, network: ExtremesHead, bags: Bags, patients: Indices, seed: int) -> None:
    """Scale the training patches' principal axes, so that random mixtures of them vary as those patches do."""
    covariance = torch.zeros(bags.width, bags.width, device=bags.device)
    for batch in fetch(bags, in_turn(bags, patients, PATCHES_FOR_DIRECTIONS)):
        patches = Standardisation(head.centre, head.factor).apply(batch.features)[batch.mask]
        covariance.addmm_(patches.T, patches)
    covariance = covariance.cpu() / covariance.trace().clamp(min=1e-6).item()
    axes = torch.from_numpy(np.random.default_rng(seed).standard_normal((bags.width, BASIS), np.float32))
    for _ in range(POWER_ITERATIONS):
        axes = torch.linalg.qr(covariance @ axes).Q
    variances, turn = torch.linalg.eigh(axes.T @ covariance @ axes)
    root = turn * variances.clamp(min=0).sqrt() @ turn.T
    network.project.weight.copy_(functional.pad(axes @ root, (0, BASIS - len(root))))


def _reach(head: ScaledHead, network: ExtremesHead, bags: Bags, patients: Indices, limit: int | None) -> Tensor:
    """Return the (n, 2h) extremes of (1, n) patients."""
    scaling = Standardisation(head.centre, head.factor)
    reach = torch.empty(patients.shape[1], network.output_layer.weight.shape[1], device=bags.device)
    done = 0
    for batch in fetch(bags, in_turn(bags, patients, limit, tight=True)):
        found = network.extremes(batch.features, batch.mask, scaling)[0][0]
        reach[done : done + len(found)] = found
        done += len(found)
    return reach


def _residuals(loss: Loss, patients: Tensor, outputs: int) -> Tensor:
    """Return (n, c) residuals, with a mean square of 1."""
    with torch.enable_grad():
        zeros = torch.zeros(*patients.shape, outputs, device=patients.device, requires_grad=True)
        gradient = torch.autograd.grad(loss(zeros, patients).sum(), zeros)[0][0]
    return -gradient / gradient.square().mean().sqrt().clamp(min=1e-12)


def _ridge(values: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights and the bias of a ridge regression on standardised (n, p) values."""
    spread, centre = torch.std_mean(values.cpu().double(), 0, correction=0)
    factor = torch.where(spread > 1e-4 * centre.abs().clamp(min=1e-2), 1 / spread, 0)
    scaled = (values.cpu() - centre) * factor
    gram = scaled.T @ scaled + PENALTY * len(factor) * torch.eye(len(factor))
    weight = torch.linalg.solve(gram, scaled.T @ targets.cpu().double()) * factor.unsqueeze(1)
    return weight.to(values), (-centre @ weight).to(values)


@torch.no_grad()
def solve(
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
    """Stand in for `loop.train`, for a group of one split."""
    (seed,) = seeds
    head = ScaledHead(spec, width=bags.width, outputs=objective.outputs, hidden=config.hidden, dropout=0, seeds=seeds)
    network = head.to(bags.device).eval().network
    assert isinstance(network, ExtremesHead)
    patients = patients[:, np.argsort(bags.sizes[patients[0]], kind="stable")]
    validation = validation[:, np.argsort(bags.sizes[validation[0]], kind="stable")]
    standardise(head, bags, patients, replace(config, patches=PATCHES_FOR_DIRECTIONS))
    _draw_directions(head, network, bags, patients, seed)

    trained_on = torch.tensor(patients, device=bags.device)
    loss = objective.loss(trained_on, balanced=config.balanced)
    reach = _reach(head, network, bags, patients, config.patches)
    weight, bias = _ridge(reach, _residuals(loss, trained_on, objective.outputs))
    network.output_layer.weight.copy_(weight)
    network.output_layer.bias.copy_(bias)
    on_step()

    outputs = network.output_layer(_reach(head, network, bags, validation, config.patches)[None])
    validated = torch.tensor(validation, device=bags.device)
    losses = np.array([loss(float(2**power) * outputs, validated).item() for power in LOG2_FACTORS])
    best = np.argmax(objective.log_likelihoods(losses, validation[0]) - (LOG2_FACTORS / PRIOR_SPREAD) ** 2 / 2)
    head.inverse_temperature.fill_(float(2 ** LOG2_FACTORS[best]))
    return head, [LearningCurve([loss(network.output_layer(reach[None]), trained_on).item()], [losses[best].item()])]
