"""Deciding whether a GPU decodes."""

from __future__ import annotations

import logging
from functools import cache
from typing import TYPE_CHECKING

from featcache.slides.errors import GpuDecodingError
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import install_advice

if TYPE_CHECKING:
    import torch

    from featcache.patches import device_cutting, hardware_jpeg
else:
    device_cutting = deferred("featcache.patches.device_cutting")
    hardware_jpeg = deferred("featcache.patches.hardware_jpeg")

# An H100's JPEG engines decode as many tiles a second as about a dozen cores do.
MOST_CORES = 10

log = logging.getLogger(__name__)


def gpu_cutter(device: torch.device | None, *, reader: str, cores: int) -> device_cutting.DeviceCutter | None:
    """Return what cuts patches on the `device` that finishes them, if it is to decode them too."""
    if device is None or reader != "auto" or cores > MOST_CORES:
        return None
    return _cutter(device)


@cache
def _cutter(device: torch.device) -> device_cutting.DeviceCutter | None:
    try:
        return device_cutting.DeviceCutter(device, hardware_jpeg.HardwareJpeg)
    except ImportError:
        log.info("An A100 or H100 can decode slides faster than these CPUs; %s", install_advice("cuda13"))
    except GpuDecodingError as error:
        log.debug("The CPUs decode, since %s", error)
    return None
