"""Deciding, slide by slide, whether a GPU decodes."""

import itertools
import logging
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.extraction.encoder_pool import EncoderPool
from featcache.extraction.plan import Job
from featcache.extraction.workers.decoders import Decoders
from featcache.patches.cutting import Cut
from featcache.slides.errors import ReaderError, UnsupportedError

_DECODERS_A_GPU = 2  # each holds a CUDA context
_COMPARED = 16  # patches, spread over the slide

log = logging.getLogger(__name__)


class Gpu(NamedTuple):
    reader: str
    decoders: Decoders


def decoding_devices(model: EncoderPool) -> list[str]:
    if find_spec("cucim") is None or all(encoder.device != "cuda" for encoder in model.encoders.values()):
        return []
    from featcache.encoders.devices import choose_devices

    return [str(device) for device in choose_devices(model.plan.device)]


class GpuDecoding:
    """`--reader cucim` decodes on the GPUs wherever that is right.

    `auto` never does: checking a tile, which cuCIM leaves to a CPU, is most of the work of decoding it.
    """

    def __init__(self, model: EncoderPool) -> None:
        devices = decoding_devices(model) if model.plan.reader == "cucim" else []
        self._gpus = [Gpu(f"cucim on {device}", Decoders(_DECODERS_A_GPU, reusable=False)) for device in devices]
        self._turns = itertools.cycle(self._gpus)

    def choose(self, job: Job, cut: Cut, coords: NDArray[np.int32]) -> Gpu | None:
        """Return the GPU that is to decode this slide, if it gives the CPU's pixels under a few of these patches."""
        if not self._gpus:
            return None
        gpu, slide_id = next(self._turns), job.source.slide_id
        try:
            if gpu.decoders.call("decodes_alike", job, gpu.reader, cut, coords[:: -(-len(coords) // _COMPARED)]):
                return gpu
            log.info("%s is decoded on the CPU, since %s gives other colours", slide_id, gpu.reader)
        except UnsupportedError:
            pass
        except ReaderError as error:
            log.info("%s is decoded on the CPU, since %s failed: %s", slide_id, gpu.reader, error)
        return None

    def close(self) -> None:
        for gpu in self._gpus:
            gpu.decoders.close()
