"""One step of Adam, with penalties, annealing and Lookahead."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from featcache.mil.training.config import TrainingConfig

# Zhang et al.'s Lookahead, with the settings of TransMIL's code.
LOOKAHEAD_STEPS = 6
LOOKAHEAD_SHARE = 0.5


class _Adam:
    """Adam for parameters of one rate and decay. It calls torch's function, as torch's class takes 2 s to import."""

    def __init__(self, parameters: Sequence[Tensor], rate: float, decay: float = 0.0) -> None:
        self._rate = rate
        self._decay = decay
        # With each parameter go its two moments and its count of steps.
        self._states = [
            (value, torch.zeros_like(value), torch.zeros_like(value), torch.zeros((), device=value.device))
            for value in parameters
        ]

    def step(self, annealed: float) -> None:
        """Step at that share of the rate, and clear the gradients."""
        states = [state for state in self._states if state[0].grad is not None]
        if not states:
            return
        values, means, squares, steps = map(list, zip(*states, strict=True))
        adam(
            values, [value.grad for value in values], means, squares, [], steps, fused=True, amsgrad=False,
            beta1=0.9, beta2=0.999, lr=self._rate * annealed, weight_decay=self._decay, eps=1e-8, maximize=False,
        )  # fmt: skip
        for value in values:
            value.grad = None


class Optimiser:
    """It treats every weight by itself, so the models of a group do not affect each other."""

    def __init__(self, head: nn.Module, encoder: nn.Module | None, config: TrainingConfig, *, total_steps: int) -> None:
        self._config = config
        self._total_steps = total_steps
        self._steps = 0
        self._weights = [value for name, value in head.named_parameters() if not name.endswith("bias")]
        biases = [value for name, value in head.named_parameters() if name.endswith("bias")]
        tuned = [] if encoder is None else [value for value in encoder.parameters() if value.requires_grad]
        self._adams = [
            _Adam(self._weights, config.learning_rate, config.l2),
            _Adam(biases, config.learning_rate),
            _Adam(tuned, config.encoder_rate),
        ]
        lookahead = [*self._weights, *biases, *tuned] if config.optimiser == "lookahead" else []
        self._slow = [(fast, fast.detach().clone()) for fast in lookahead]

    def step(self, loss: Tensor) -> None:
        annealed = (1 + math.cos(math.pi * self._steps / self._total_steps)) / 2 if self._config.cosine else 1
        loss.backward()
        with torch.no_grad():
            self._update(annealed)

    def _update(self, annealed: float) -> None:
        for weight in self._weights if self._config.l1 else ():
            if weight.grad is not None:
                weight.grad.add_(weight.sign(), alpha=self._config.l1)
        for group in self._adams:
            group.step(annealed)
        self._steps += 1
        if self._steps % LOOKAHEAD_STEPS == 0:
            for fast, slow in self._slow:
                fast.copy_(slow.lerp_(fast, LOOKAHEAD_SHARE))
