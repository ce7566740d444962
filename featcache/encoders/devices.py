"""Choosing torch devices, and waiting for them."""

import numpy as np
import torch
from numpy.typing import NDArray

from featcache.encoders.spec import check_device
from featcache_stats.common.errors import UsageError


def choose_devices(name: str = "auto") -> list[torch.device]:
    """The devices that `name` means: auto, cpu, mps, cuda (every visible GPU) or cuda:N."""
    wanted = check_device(name)
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if wanted == "auto":
        wanted = present[0].partition(":")[0]
    chosen = [torch.device(device) for device in present if wanted in (device, device.partition(":")[0])]
    if not chosen:
        raise UsageError(f"--device {name}: torch finds no such device here, only {', '.join(present)}")
    return chosen


def fetched(values: torch.Tensor) -> NDArray[np.float32]:
    """Copy results to the host. It sleeps until they are ready, where the copy alone would keep a core spinning."""
    if values.is_cuda:
        torch.cuda.current_stream(values.device).record_event(torch.cuda.Event(blocking=True)).synchronize()
    return values.cpu().numpy()
