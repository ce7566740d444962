"""Loading an encoder, once in a process."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING

from featcache.encoders.base import Encoder
from featcache.encoders.colors import GRID, Colors
from featcache.encoders.spec import EncoderSpec, Precision
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError

if TYPE_CHECKING:
    from featcache.encoders import devices, runtime
else:
    devices = deferred("featcache.encoders.devices")
    runtime = deferred("featcache.encoders.runtime")

__all__ = ["Encoder", "load_encoder"]

_loading = threading.Lock()


def load_encoder(spec: EncoderSpec, *, patch_size: int, device: str = "auto", precision: Precision = "auto") -> Encoder:
    """The encoder for square patches of `patch_size` pixels. `colors` always runs on the CPU."""
    if patch_size < GRID:
        raise UsageError(f"--patch-size must be at least {GRID}")
    with _loading:
        return _load(spec, patch_size, device, precision)


@lru_cache(maxsize=8)
def _load(spec: EncoderSpec, patch_size: int, device: str, precision: Precision) -> Encoder:
    if spec.library == "built-in":
        return Colors(spec)
    chosen = devices.choose_devices(device)
    if chosen[0].type == "cpu":
        return runtime.CpuEncoder(spec, patch_size, precision)
    return runtime.AcceleratorEncoder(spec, patch_size, chosen, precision)
