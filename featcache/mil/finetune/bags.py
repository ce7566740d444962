"""Bags whose features an encoder makes on demand, with gradients while it trains."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from featcache.encoders.augment import DRAWS, augment
from featcache.mil.data.bags import Bags, Indices, MemoryBags, Pick
from featcache.mil.finetune.inputs import Inputs, read_ahead, spooled
from featcache.mil.finetune.stages import TunedPart


@dataclass(frozen=True, kw_only=True)
class Feed:
    """The way from a cohort's patches to the tuned layers, which all splits share."""

    inputs: Inputs
    frozen: nn.Module | None  # what is yet to be applied to the inputs
    augments: bool
    width: int  # of the features that the tuned layers return
    piece: int  # the most patches that go through the network at once
    device: torch.device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 for training, on GPUs that have it. Unlike float16 it cannot overflow, so the loss needs no scaling.

    Scoring stays in float32: in bfloat16 a patient's probability is over 0.001 from what a CPU gives.
    """
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=native and torch.is_grad_enabled())


class PixelBags(Bags):
    """The feed's patches in turn, cut into bags of these `sizes`."""

    def __init__(self, feed: Feed, tuned: TunedPart, sizes: Sequence[int]) -> None:
        super().__init__(sizes, feed.width, feed.device)
        self.encoder = tuned if any(weight.requires_grad for weight in tuned.parameters()) else None
        self._feed = feed
        self._tuned = tuned
        self._starts = np.cumsum(self.sizes) - self.sizes

    def weights(self) -> dict[str, Tensor]:
        return self._tuned.weights()

    def features(self, picks: Iterable[Pick]) -> Iterator[Tensor]:
        picks, ahead = tee(picks)
        wanted = (self._starts[pick.bags[piece]] + pick.rows[piece] for pick in ahead for piece in self._pieces(pick))
        inputs = read_ahead(self._feed.inputs, wanted, self.device)
        for pick in picks:
            pieces = self._pieces(pick)
            draws = self._draws(pick)
            yield torch.cat(
                [self._embed(next(inputs), None if draws is None else draws[piece], len(pieces)) for piece in pieces]
            )

    def _pieces(self, pick: Pick) -> list[Indices]:
        return np.array_split(np.arange(len(pick.rows)), -(-len(pick.rows) // self._feed.piece))

    def _draws(self, pick: Pick) -> Tensor | None:
        if pick.draws is None or not self._feed.augments:
            return None
        rng = np.random.default_rng(pick.draws.view(np.uint32))
        return torch.from_numpy(rng.random((len(pick.draws), DRAWS), np.float32))

    def _embed(self, inputs: Tensor, draws: Tensor | None, pieces: int) -> Tensor:
        inputs = (inputs if draws is None else augment(inputs, draws)).float()
        with mixed_precision(self.device):
            if self._feed.frozen is not None:
                inputs = self._feed.frozen(inputs)
            # The activations of many pieces would not fit in memory, so the backward pass makes each piece's again.
            if pieces > 1 and self.encoder is not None and torch.is_grad_enabled():
                return checkpoint(self._tuned, inputs, use_reentrant=False).float()
            return self._tuned(inputs).float()


class EmbeddedBags(MemoryBags):
    """The features of pixel bags as their encoder now is, made once. The encoder is free to train on."""

    def __init__(self, pixels: PixelBags) -> None:
        with torch.no_grad():
            super().__init__(spooled(pixels.whole()), pixels.sizes.tolist(), pixels.device)
        self._weights = {name: value.detach().cpu().clone() for name, value in pixels.weights().items()}

    def weights(self) -> dict[str, Tensor]:
        return self._weights
