"""Fitting the `extremes` head, which takes no steps: ridge regression on the residuals of a model that knows nothing.

Those residuals are the loss's gradient at zero: the centred value or class, or for survival the martingale residual.
"""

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
from featcache.mil.training.loop import LearningCurve, outputs_for, standardise
from featcache.mil.training.models import SplitModel
from featcache.mil.training.objectives import Loss, Objective
from featcache.mil.training.scoring import scores_of, whole_bag_outputs
from featcache_stats.splits import Split

PATCHES_FOR_DIRECTIONS = 32  # of each patient
POWER_ITERATIONS = 3
PENALTY = 0.5  # beside a kernel whose diagonal has a mean of 1
# The validation patients choose a factor on the outputs, under a prior that keeps a few of them from choosing wildly.
LOG2_FACTORS = np.arange(-2, 4.1, 0.25)
PRIOR_SPREAD = 0.3


def _draw_directions(head: ScaledHead, network: ExtremesHead, bags: Bags, patients: Indices, seed: int) -> None:
    """Scale the patches' principal axes, so that random mixtures of them vary as the patches do."""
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


def _probe(spec: HeadSpec, bags: Bags, config: TrainingConfig, patients: Indices, seed: int) -> ScaledHead:
    """Return a head whose outputs are a bag's 2h extremes themselves, along directions that suit (1, n) patients."""
    probe = ScaledHead(spec, width=bags.width, outputs=2 * config.hidden, hidden=config.hidden, dropout=0, seeds=[seed])
    network = probe.to(bags.device).eval().network
    assert isinstance(network, ExtremesHead)
    standardise(probe, bags, patients, replace(config, patches=PATCHES_FOR_DIRECTIONS))
    _draw_directions(probe, network, bags, patients, seed)
    network.output_layer.weight.copy_(torch.eye(2 * config.hidden))
    return probe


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


def _best_factor(objective: Objective, loss: Loss, outputs: Tensor, patients: Indices) -> tuple[float, float]:
    """Choose the factor on the (n, c) outputs of (1, n) validation patients, and return it with their loss."""
    validated = torch.tensor(patients, device=outputs.device)
    losses = np.array([loss(float(2**power) * outputs[None], validated).item() for power in LOG2_FACTORS])
    best = np.argmax(objective.log_likelihoods(losses, patients[0]) - (LOG2_FACTORS / PRIOR_SPREAD) ** 2 / 2)
    return float(2 ** LOG2_FACTORS[best]), losses[best].item()


@torch.no_grad()
def solve(
    spec: HeadSpec, bags: Bags, objective: Objective, config: TrainingConfig, number: int, split: Split, seed: int
) -> SplitModel:
    """Fit one split twice.

    A fit to the training patients gives the validation scores, and with them the calibration. The model that is kept is
    then fitted to the training and validation patients together, which costs next to nothing and predicts better.
    """
    train, validation = (
        patients[None, np.argsort(bags.sizes[patients], kind="stable")] for patients in (split.train, split.validation)
    )
    both = np.hstack([train, validation])
    probe = _probe(spec, bags, config, both, seed)  # it sees no outcome
    train_reach, validation_reach = (
        outputs_for(probe, bags, in_turn(bags, patients, config.patches, tight=True))[0]
        for patients in (train, validation)
    )
    whole_reach = whole_bag_outputs(probe, bags, split.validation[None])[0]
    drift = whole_reach.mean(0) - validation_reach.mean(0)  # a whole bag reaches further than a sample of it

    def fit(reach: Tensor, patients: Indices) -> tuple[Tensor, Tensor, Loss]:
        fitted_to = torch.tensor(patients, device=bags.device)
        loss = objective.loss(fitted_to, balanced=config.balanced)
        return *_ridge(reach, _residuals(loss, fitted_to, objective.outputs)), loss

    weight, bias, loss = fit(train_reach, train)
    train_outputs = train_reach @ weight + bias
    factor, validation_loss = _best_factor(objective, loss, validation_reach @ weight + bias, validation)
    validation_outputs = factor * ((whole_reach - drift) @ weight + bias)[None]

    weight, bias, _ = fit(torch.cat([train_reach, validation_reach]), both)
    # The calibration holds for the second fit if its outputs have the spread of the first's.
    spread = (train_reach @ weight).var(0, correction=0).sum().sqrt()
    stretch = train_outputs.var(0, correction=0).sum().sqrt() / spread.clamp(min=torch.finfo(spread.dtype).tiny)

    head = ScaledHead(spec, width=bags.width, outputs=objective.outputs, hidden=config.hidden, dropout=0, seeds=[seed])
    trained_on = torch.tensor(train, device=bags.device)
    shift, scale = objective.rescaling(trained_on, validation_outputs, balanced=config.balanced)
    fitted = {
        "network.output_layer.weight": stretch * weight[None],
        "network.output_layer.bias": stretch * (bias - drift @ weight)[None, None],
        "inverse_temperature": torch.full((1, 1, 1), factor),
        "shift": shift,
        "scale": scale,
    }
    head.to(bags.device).eval().load_state_dict(probe.state_dict() | fitted)
    return SplitModel(
        number=number,
        weights=head.weights_of(0),
        encoder_weights={},
        candidate=0,
        curve=LearningCurve([loss(train_outputs[None], trained_on).item()], [validation_loss]),
        validation_scores=scores_of(head, objective, validation_outputs)[0],
        test_scores=scores_of(head, objective, whole_bag_outputs(head, bags, split.test[None]))[0],
    )
