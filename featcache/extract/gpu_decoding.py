"""Deciding, slide by slide, whether a GPU decodes."""

import itertools
import logging
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.extract.decoders import Decoders
from featcache.extract.embedding import Model
from featcache.extract.plan import Job
from featcache.patches.cutting import Cut
from featcache.slides.errors import ReaderError, UnsupportedError

_DECODERS_A_GPU = 2  # each holds a CUDA context
# A CPU core still checks every tile, which is over half the work of decoding it.
_BEST_SPEED_UP = 2
_TRIAL_PATCHES = 128

log = logging.getLogger(__name__)


class Gpu(NamedTuple):
    device: str
    decoders: Decoders


def decoding_devices(model: Model) -> list[str]:
    if find_spec("cucim") is None or all(encoder.device != "cuda" for encoder in model.encoders.values()):
        return []
    from featcache.encoders.devices import choose_devices

    return [str(device) for device in choose_devices(model.plan.device)]


class GpuDecoding:
    """`--reader cucim` decodes on the GPUs wherever that is right, and `auto` only where it is also faster."""

    def __init__(self, model: Model, cpu_decoders: int) -> None:
        self._reader = model.plan.reader
        devices = decoding_devices(model) if self._reader in ("auto", "cucim") else []
        self._gpus = [Gpu(device, Decoders(_DECODERS_A_GPU, reusable=False)) for device in devices]
        self._turns = itertools.cycle(self._gpus)
        self._needed = cpu_decoders / (_DECODERS_A_GPU * len(devices)) if devices and self._reader == "auto" else 0.0
        self._worth_trying = bool(devices) and self._needed < _BEST_SPEED_UP

    def choose(self, job: Job, reader: str, cut: Cut, coords: NDArray[np.int32]) -> Gpu | None:
        """Return the GPU that is to decode this slide, after a trial on some of the patches at `coords`."""
        if not self._worth_trying or reader not in ("tiff", "cucim"):
            return None
        gpu = next(self._turns)
        try:
            speed_up = gpu.decoders.call("try_device", job, replace(cut, device=gpu.device), coords[:_TRIAL_PATCHES])
        except UnsupportedError:
            return None
        except ReaderError as error:
            log.info("%s is decoded on the CPU, since %s failed: %s", job.source.slide_id, gpu.device, error)
            return None
        if not speed_up:
            log.info("%s is decoded on the CPU, since %s gives other colours", job.source.slide_id, gpu.device)
        elif speed_up <= self._needed:
            self._worth_trying = False
        return gpu if speed_up > self._needed else None

    def close(self) -> None:
        for gpu in self._gpus:
            gpu.decoders.close()
