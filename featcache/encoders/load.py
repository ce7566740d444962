"""Loading an encoder, once in a process."""

import threading
from functools import lru_cache

from featcache.encoders.base import Encoder
from featcache.encoders.colors import GRID, Colors
from featcache.encoders.spec import EncoderSpec
from featcache_stats.common.errors import UsageError

__all__ = ["Encoder", "load_encoder"]

_loading = threading.Lock()


def load_encoder(spec: EncoderSpec, *, patch_size: int, device: str = "auto") -> Encoder:
    """The encoder for square patches of `patch_size` pixels. `colors` always runs on the CPU."""
    if patch_size < GRID:
        raise UsageError(f"--patch-size must be at least {GRID}")
    with _loading:
        return _load(spec, patch_size, device)


@lru_cache(maxsize=8)
def _load(spec: EncoderSpec, patch_size: int, device: str) -> Encoder:
    if spec.library == "built-in":
        return Colors(spec)
    from featcache.encoders.devices import choose_devices
    from featcache.encoders.runtime import AcceleratorEncoder, CpuEncoder

    devices = choose_devices(device)
    if devices[0].type == "cpu":
        return CpuEncoder(spec, patch_size)
    return AcceleratorEncoder(spec, patch_size, devices)
