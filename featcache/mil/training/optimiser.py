"""One step of Adam, with penalties, annealing and Lookahead."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from featcache.mil.training.config import TrainingConfig

# Zhang et al.'s Lookahead, with the settings of TransMIL's code.
LOOKAHEAD_STEPS = 6
LOOKAHEAD_SHARE = 0.5


class Optimiser:
    """It treats every weight by itself, so the models of a group do not affect each other."""

    def __init__(self, head: nn.Module, encoder: nn.Module | None, config: TrainingConfig, *, total_steps: int) -> None:
        self._config = config
        self._total_steps = total_steps
        self._steps = 0
        self._weights = [value for name, value in head.named_parameters() if not name.endswith("bias")]
        biases = [value for name, value in head.named_parameters() if name.endswith("bias")]
        tuned = [] if encoder is None else [value for value in encoder.parameters() if value.requires_grad]
        self._rates = [config.learning_rate, config.learning_rate, config.encoder_rate]
        groups: list[dict[str, Any]] = [
            {"params": self._weights, "weight_decay": config.l2},
            {"params": biases},
            {"params": tuned},
        ]
        self._adam = torch.optim.Adam(groups, fused=True)
        lookahead = [*self._weights, *biases, *tuned] if config.optimiser == "lookahead" else []
        self._slow = [(fast, fast.detach().clone()) for fast in lookahead]

    def step(self, loss: Tensor) -> None:
        annealed = (1 + math.cos(math.pi * self._steps / self._total_steps)) / 2 if self._config.cosine else 1
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * annealed
        loss.backward()
        for weight in self._weights if self._config.l1 else ():
            if weight.grad is not None:
                weight.grad.add_(weight.detach().sign(), alpha=self._config.l1)
        self._adam.step()
        self._adam.zero_grad()
        self._steps += 1
        if self._steps % LOOKAHEAD_STEPS == 0:
            for fast, slow in self._slow:
                fast.detach().copy_(slow.lerp_(fast.detach(), LOOKAHEAD_SHARE))
