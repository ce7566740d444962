import copy

import pytest
import torch

from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.optimiser import Optimiser

INPUTS = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))


def loss(layer):
    return (layer(INPUTS) - 1).square().mean()


def stepped(layer, steps, **settings):
    layer = copy.deepcopy(layer)
    optimiser = Optimiser(layer, None, TrainingConfig(**{"learning_rate": 0.01, **settings}), total_steps=10)
    for _ in range(steps):
        optimiser.step(loss(layer))
    return layer


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 1)


def test_it_equals_torchs_adam_with_cosine_annealing_and_the_penalties_in_the_loss(layer):
    ours = stepped(layer, 10, cosine=True, l1=0.5, l2=0.3)
    adam = torch.optim.Adam(layer.parameters(), lr=0.01)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 10)
    for _ in range(10):
        adam.zero_grad()
        (loss(layer) + 0.5 * layer.weight.abs().sum() + 0.15 * layer.weight.square().sum()).backward()
        adam.step()
        annealing.step()
    torch.testing.assert_close(ours.state_dict(), layer.state_dict())


def test_lookahead_goes_half_way_back_at_every_sixth_step(layer):
    torch.testing.assert_close(stepped(layer, 5, optimiser="lookahead").weight, stepped(layer, 5).weight)
    torch.testing.assert_close(
        stepped(layer, 6, optimiser="lookahead").weight, (layer.weight + stepped(layer, 6).weight) / 2
    )
