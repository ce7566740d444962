"""Choosing the form in which a network runs. A rewrite is used only if it agrees with the plain network on a sample."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

from featcache.encoders.networks import Network
from featcache.encoders.optimize.convolutions import fuse_convolutions
from featcache.encoders.optimize.transformer import fuse_transformer

# The largest error, as a share of each feature vector's length. They are cosines of 0.9999995, 0.9999 and 0.9995.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 1.4e-2, torch.bfloat16: 3.2e-2}

log = logging.getLogger(__name__)


class Autocast(nn.Module):
    """Any network in mixed precision."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, torch.float16):
            return self.network(pixels)


def optimized(network: Network, sample: Tensor, dtype: torch.dtype) -> nn.Module | None:
    """Return a rewrite of `network` that multiplies in `dtype`, on the device that holds it and `sample`, or None."""
    fused = _tried(lambda: fuse_transformer(network, dtype), network, sample, dtype)
    if fused is None and sample.is_cpu and dtype != torch.float16:
        return _tried(lambda: fuse_convolutions(network, sample, dtype), network, sample, dtype)
    return fused


def in_float32(network: Network, sample: Tensor) -> nn.Module:
    return optimized(network, sample, torch.float32) or network


def in_float16(network: Network, sample: Tensor) -> nn.Module:
    return optimized(network, sample, torch.float16) or Autocast(network)


def _tried(
    rewrite: Callable[[], nn.Module | None], network: nn.Module, sample: Tensor, dtype: torch.dtype
) -> nn.Module | None:
    with torch.no_grad():
        try:
            candidate = rewrite()
            if candidate is None:
                return None
            expected = network(sample)
            error = ((candidate(sample).float() - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
        # A model that its user or a new version of its library has altered may not survive the rewrite, and a GPU may
        # have no room for the copy.
        except (RuntimeError, AttributeError, IndexError, ValueError, TypeError) as failure:
            log.debug("The rewrite of the network in %s failed: %s", dtype, failure)
            return None
    if not error <= _TOLERANCES[dtype]:
        log.debug("The rewrite of the network in %s is off by %.2g", dtype, error)
        return None
    return candidate
