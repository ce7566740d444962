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

    from featcache.extraction.encoder_pool import EncoderPool
    from featcache.patches import device_cutting, hardware_jpeg
else:
    device_cutting = deferred("featcache.patches.device_cutting")
    hardware_jpeg = deferred("featcache.patches.hardware_jpeg")

# Cutting patches takes a twentieth of a large model's time on the GPU, so it is left to CPUs that can keep up. A core
# decodes about 400 patches a second, which is what an H100 embeds with a transformer of this many parameters.
_PARAMETERS_THAT_A_CORE_FEEDS = 3e9

log = logging.getLogger(__name__)


def gpu_cutter(model: EncoderPool, cores: int) -> device_cutting.DeviceCutter | None:
    """Return what decodes and cuts patches on the GPU that finishes them, unless that is better left to the CPUs."""
    if model.finisher is None or model.plan.reader != "auto":
        return None
    gpus = max(encoder.gpus for encoder in model.encoders.values())
    parameters = sum(encoder.parameters for encoder in model.encoders.values())
    return None if cores * parameters > gpus * _PARAMETERS_THAT_A_CORE_FEEDS else _cutter(model.finisher.device)


@cache
def _cutter(device: torch.device) -> device_cutting.DeviceCutter | None:
    try:
        return device_cutting.DeviceCutter(device, hardware_jpeg.HardwareJpeg)
    except ImportError:
        log.info("An A100 or H100 can decode slides faster than these CPUs; %s", install_advice("cuda13"))
    except GpuDecodingError as error:
        log.debug("The CPUs decode, since %s", error)
    return None
