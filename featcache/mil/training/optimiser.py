"""One step of Adam, with the schedule's penalties, annealing and Lookahead."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn

from featcache.mil.training.config import TrainingConfig

# Zhang et al.'s Lookahead, with the settings of TransMIL's code.
LOOKAHEAD_STEPS = 6
LOOKAHEAD_SHARE = 0.5


class Optimiser:
    """It treats every weight by itself, so the models of a group do not affect each other."""

    def __init__(
        self, head: nn.Module, encoder: nn.Module | None, schedule: TrainingConfig, *, total_steps: int
    ) -> None:
        self._schedule, self._total_steps, self._steps = schedule, total_steps, 0
        self._weights = [value for name, value in head.named_parameters() if not name.endswith("bias")]
        biases = [value for name, value in head.named_parameters() if name.endswith("bias")]
        tuned = [] if encoder is None else [value for value in encoder.parameters() if value.requires_grad]
        self._rates = [schedule.learning_rate, schedule.learning_rate, schedule.encoder_rate]
        groups: list[dict[str, Any]] = [
            {"params": self._weights, "weight_decay": schedule.l2},
            {"params": biases},
            {"params": tuned},
        ]
        self._adam = torch.optim.Adam(groups, fused=True)
        lookahead = [*self._weights, *biases, *tuned] if schedule.optimiser == "lookahead" else []
        self._slow = [(fast, fast.detach().clone()) for fast in lookahead]

    def step(self, loss: Tensor) -> None:
        annealed = (1 + math.cos(math.pi * self._steps / self._total_steps)) / 2 if self._schedule.cosine else 1
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * annealed
        loss.backward()
        for weight in self._weights if self._schedule.l1 else ():
            cast(Tensor, weight.grad).add_(weight.detach().sign(), alpha=self._schedule.l1)
        self._adam.step()
        self._adam.zero_grad()
        self._steps += 1
        if self._steps % LOOKAHEAD_STEPS == 0:
            for fast, slow in self._slow:
                fast.detach().copy_(slow.lerp_(fast.detach(), LOOKAHEAD_SHARE))
