"""The baseline for training: gated attention as peers train it, on whole bags held in memory, one bag a step."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache_stats.splits import Split

EPOCHS = 20
PATIENCE = 10
LEARNING_RATE = 0.001


class GatedAttention(nn.Module):
    def __init__(self, width: int, size: int = 128) -> None:
        super().__init__()
        self.content = nn.Linear(width, size)
        self.gate = nn.Linear(width, size)
        self.attend = nn.Linear(size, 1)
        self.output_layer = nn.Linear(width, 2)

    def forward(self, bag: Tensor) -> Tensor:
        attention = self.attend(self.content(bag).tanh() * self.gate(bag).sigmoid()).softmax(0)
        return self.output_layer(attention.T @ bag)


def train_split(bags: Sequence[Tensor], labels: Tensor, split: Split) -> tuple[np.ndarray, int]:
    """Return the test patients' probabilities at the best epoch, and the number of steps taken."""
    torch.manual_seed(0)
    model = GatedAttention(bags[0].shape[1])
    rng = np.random.default_rng(0)
    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE)

    @torch.no_grad()
    def logits(patients: np.ndarray) -> Tensor:
        return torch.cat([model(bags[patient]) for patient in patients])

    losses: list[float] = []
    while len(losses) < EPOCHS and (not losses or len(losses) - 1 - np.argmin(losses) < PATIENCE):
        for patient in rng.permutation(split.train):
            adam.zero_grad()
            functional.cross_entropy(model(bags[patient]), labels[patient, None]).backward()
            adam.step()
        losses.append(functional.cross_entropy(logits(split.validation), labels[split.validation]).item())
        if losses[-1] == min(losses):
            best = copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return logits(split.test).softmax(1)[:, 1].numpy(), len(losses) * len(split.train)
