"""Running a network on CPU cores or on GPUs."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor, nn

from featcache.encoders.augment import augment
from featcache.encoders.base import Encoder, Features, Patches
from featcache.encoders.fusing import accelerate
from featcache.encoders.networks import build_network
from featcache.encoders.spec import USUAL_PATCH_SIZE, EncoderSpec
from featcache_stats.errors import FeatcacheError

# Patches of the usual size. A CPU is fastest while activations fit its cache; a GPU gains nothing past this many.
_CPU_BATCH = 8
_TRIAL_BATCH = 3
_LARGEST_GPU_BATCH = 256

log = logging.getLogger(__name__)


class CpuEncoder(Encoder):
    """One single-threaded stream for each calling thread, which beats torch's own threading."""

    def __init__(self, spec: EncoderSpec, patch_size: int) -> None:
        super().__init__(spec)
        self.batch_size = scaled_batch(_CPU_BATCH, patch_size)
        self._threads = torch.get_num_threads()
        with self._single_threaded():
            network, self.width = build_network(spec, patch_size)
            shape = (scaled_batch(_TRIAL_BATCH, patch_size), patch_size, patch_size, 3)
            noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
            self._network = accelerate(network, torch.from_numpy(noise))

    def _run(self, patches: Patches, draws: Tensor | None = None) -> Features:
        with self._single_threaded(), torch.inference_mode():
            pixels = _as_tensor(patches).cpu()
            batches = _batches(pixels, draws, self.batch_size)
            return torch.cat([self._network(batch) for batch in batches]).float().numpy()

    @contextmanager
    def _single_threaded(self) -> Iterator[None]:
        # Asking first makes torch set this thread up now, and not later from the count that another thread restored.
        torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(self._threads)


@dataclass(frozen=True)
class _Lane:
    network: nn.Module
    device: torch.device
    stream: torch.cuda.Stream | None


class AcceleratorEncoder(Encoder):
    """Half precision on every given device, in two lanes each, so that one copies while the other computes."""

    precision = "float16"

    def __init__(self, spec: EncoderSpec, patch_size: int, devices: Sequence[torch.device]) -> None:
        super().__init__(spec)
        network, self.width = build_network(spec, patch_size)
        self.device = devices[0].type
        self._free: SimpleQueue[_Lane] = SimpleQueue()
        placed = [(copy.deepcopy(network).to(device), device) for device in devices]
        # Only CUDA has streams, and Apple's MPS must not be called from two threads at once.
        for replica, device in placed * (2 if self.device == "cuda" else 1):
            self._free.put(_Lane(replica, device, torch.cuda.Stream(device) if self.device == "cuda" else None))
        self.lanes = self._free.qsize()
        # The first call finds the size that fits.
        self.batch_size = scaled_batch(_LARGEST_GPU_BATCH, patch_size)

    def _run(self, patches: Patches, draws: Tensor | None = None) -> Features:
        pixels = _as_tensor(patches)
        lane = self._free.get()
        try:
            if pixels.is_cuda:
                torch.cuda.current_stream(pixels.device).synchronize()
            elif lane.stream:
                pixels = pixels.pin_memory()
            with torch.cuda.stream(lane.stream) if lane.stream else nullcontext(), torch.inference_mode():
                features = self._within_memory(lane, pixels, draws, half=True)
                overflowed = ~features.isfinite().all(1)
                if overflowed.any():
                    again = None if draws is None else draws[overflowed]
                    features[overflowed] = self._within_memory(lane, pixels[overflowed], again, half=False)
                return features.numpy()
        finally:
            self._free.put(lane)

    def _within_memory(self, lane: _Lane, pixels: Tensor, draws: Tensor | None, *, half: bool) -> Tensor:
        while True:
            size = min(self.batch_size, len(pixels))
            try:
                with torch.autocast(lane.device.type, torch.float16, enabled=half):
                    batches = _batches(pixels.to(lane.device, non_blocking=lane.stream is not None), draws, size)
                    return torch.cat([lane.network(batch).float() for batch in batches]).cpu()
            except RuntimeError as error:
                # MPS raises no OutOfMemoryError.
                if "out of memory" not in str(error):
                    raise
                if size == 1:
                    raise FeatcacheError(
                        f'{lane.device} has too little free memory for one patch of "{self.spec.name}"; stop other '
                        "programs on it, or use --device cpu"
                    ) from None
            self.batch_size = min(self.batch_size, size // 2)
            log.info("%s ran out of memory; going on with batches of %d", lane.device, self.batch_size)


def scaled_batch(batch_size: int, patch_size: int) -> int:
    """The number of patches that have as many pixels as `batch_size` of the usual size."""
    return max(1, round(batch_size * (USUAL_PATCH_SIZE / patch_size) ** 2))


def _as_tensor(patches: Patches) -> Tensor:
    return patches if isinstance(patches, Tensor) else torch.from_numpy(np.require(patches, requirements=["C", "W"]))


def _batches(pixels: Tensor, draws: Tensor | None, size: int) -> Iterator[Tensor]:
    """Cut into batches of at most `size` and nearly equal length, since a short last batch runs slowly."""
    for rows in np.array_split(np.arange(len(pixels)), -(-len(pixels) // size)):
        part = slice(rows[0], rows[-1] + 1)
        yield pixels[part] if draws is None else augment(pixels[part], draws[part])
