"""Running a network on CPU cores or on GPUs."""

import copy
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor, nn

from featcache.encoders.augment import augment
from featcache.encoders.base import Encoder, Features, Patches
from featcache.encoders.devices import fetched
from featcache.encoders.exact import exact_float32
from featcache.encoders.networks import Network, build_network
from featcache.encoders.optimize import cpu
from featcache.encoders.optimize.trial import in_float16, in_float32, optimized
from featcache.encoders.spec import USUAL_PATCH_SIZE, EncoderSpec, Precision
from featcache_stats.common.errors import FeatcacheError

# Patches of the usual size. A CPU is fastest while activations fit its cache; a GPU gains nothing past this many.
_CPU_BATCH = 8
_LARGEST_GPU_BATCH = 256

log = logging.getLogger(__name__)


class CpuEncoder(Encoder):
    """One single-threaded stream for each calling thread, which beats torch's own threading.

    A stateful module takes one batch at a time, so it gets one stream with all of torch's threads.
    """

    def __init__(self, spec: EncoderSpec, patch_size: int, precision: Precision = "auto") -> None:
        super().__init__(spec)
        self.batch_size = scaled_batch(_CPU_BATCH, patch_size)
        self._threads = torch.get_num_threads()
        with self._on_threads(1), exact_float32:
            network, self.width = build_network(spec, patch_size)
            sample = _noise(1, patch_size)
            rounded = self._in_bfloat16(network, sample) if precision == "bfloat16" else None
            self._network = rounded or in_float32(network, sample)
        self.precision = "bfloat16" if rounded else "float32"
        self._only_stream = ThreadPoolExecutor(1, "stateful") if network.stateful else None

    def _in_bfloat16(self, network: Network, sample: Tensor) -> nn.Module | None:
        """It is never the default, since it moves a model's scores by over a hundredth of their spread."""
        if not cpu.has_bfloat16():
            log.warning('This CPU has no native bfloat16, so encoder "%s" runs in float32', self.spec.name)
            return None
        rounded = optimized(network, sample, torch.bfloat16)
        if rounded is None:
            log.warning('Encoder "%s" does not keep its features in bfloat16, so it runs in float32', self.spec.name)
        return rounded

    def _run(self, patches: Patches, draws: Tensor | None = None) -> Features:
        if self._only_stream:
            return self._only_stream.submit(self._embed, patches, draws, self._threads).result()
        return self._embed(patches, draws, threads=1)

    def _embed(self, patches: Patches, draws: Tensor | None, threads: int) -> Features:
        with self._on_threads(threads), exact_float32, torch.inference_mode():
            batches = _batches(_as_tensor(patches), draws, self.batch_size, torch.device("cpu"))
            return _features(self._network, batches).numpy()

    @contextmanager
    def _on_threads(self, count: int) -> Iterator[None]:
        # Asking first makes torch set this thread up now, and not later from the count that another thread restored.
        torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(self._threads)


@dataclass(frozen=True)
class _Lane:
    fast: nn.Module
    full: nn.Module  # in float32
    device: torch.device
    stream: torch.cuda.Stream | None = None


class AcceleratorEncoder(Encoder):
    """A copy on every given device, in two lanes each, so that one copies while the other computes."""

    def __init__(
        self, spec: EncoderSpec, patch_size: int, devices: Sequence[torch.device], precision: Precision = "auto"
    ) -> None:
        super().__init__(spec)
        self.precision = "float32" if precision == "float32" else "float16"
        network, self.width = build_network(spec, patch_size)
        self.parameters = sum(weights.numel() for weights in network.parameters())
        self.gpus = len(devices)
        self.device = devices[0].type
        self._free: SimpleQueue[_Lane] = SimpleQueue()
        placed = [self._place(network, device, _noise(3, patch_size)) for device in devices]
        # Only CUDA has streams, and Apple's MPS must not be called from two threads at once.
        for lane in placed * (2 if self.device == "cuda" else 1):
            self._free.put(replace(lane, stream=torch.cuda.Stream(lane.device)) if self.device == "cuda" else lane)
        self.lanes = self._free.qsize()
        # The first call finds the size that fits.
        self.batch_size = scaled_batch(_LARGEST_GPU_BATCH, patch_size)

    def _place(self, network: Network, device: torch.device, sample: Tensor) -> _Lane:
        try:
            full = copy.deepcopy(network).to(device)
            with exact_float32:
                fast = (in_float32 if self.precision == "float32" else in_float16)(full, sample.to(device))
        except torch.OutOfMemoryError:
            raise self._no_room(device, "the weights") from None
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # the lanes' streams do not wait for this one
        return _Lane(fast, fast if self.precision == "float32" else full, device)

    def _no_room(self, device: torch.device, what: str) -> FeatcacheError:
        return FeatcacheError(
            f'{device} has too little free memory for {what} of "{self.spec.name}"; stop other programs on it, or use '
            "--device cpu"
        )

    def _run(self, patches: Patches, draws: Tensor | None = None) -> Features:
        pixels = _as_tensor(patches)
        lane = self._free.get()
        try:
            if lane.stream and pixels.is_cuda:
                lane.stream.wait_stream(torch.cuda.current_stream(pixels.device))
            with torch.cuda.stream(lane.stream) if lane.stream else nullcontext(), torch.inference_mode():
                features = self._within_memory(lane, lane.fast, pixels, draws)
                # In NumPy, since torch would wake a thread on every decoder's core.
                if overflowed := np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist():
                    again = None if draws is None else draws[overflowed]
                    features[overflowed] = self._within_memory(lane, lane.full, pixels[overflowed], again)
                return features
        finally:
            self._free.put(lane)

    def _within_memory(self, lane: _Lane, network: nn.Module, pixels: Tensor, draws: Tensor | None) -> Features:
        while True:
            size = min(self.batch_size, len(pixels))
            try:
                batches = _batches(pixels, draws, size, lane.device)
                with exact_float32 if network is lane.full else nullcontext():
                    return fetched(_features(network, batches))
            except RuntimeError as error:
                # MPS raises no OutOfMemoryError.
                if "out of memory" not in str(error):
                    raise
                if size == 1:
                    raise self._no_room(lane.device, "one patch") from None
            self.batch_size = min(self.batch_size, size // 2)
            log.info("%s ran out of memory; going on with batches of %d", lane.device, self.batch_size)


def scaled_batch(batch_size: int, patch_size: int) -> int:
    """The number of patches that have as many pixels as `batch_size` of the usual size."""
    return max(1, round(batch_size * (USUAL_PATCH_SIZE / patch_size) ** 2))


def _noise(count: int, patch_size: int) -> Tensor:
    """Patches on which a rewritten network is tried."""
    shape = (scaled_batch(count, patch_size), patch_size, patch_size, 3)
    return torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


def _as_tensor(patches: Patches) -> Tensor:
    return patches if isinstance(patches, Tensor) else torch.from_numpy(np.require(patches, requirements=["C", "W"]))


def _features(network: nn.Module, batches: Iterator[Tensor]) -> Tensor:
    # A module that ends in `squeeze()` drops the batch's axis for a single patch.
    return torch.cat([torch.atleast_2d(network(batch)).float() for batch in batches])


def _batches(pixels: Tensor, draws: Tensor | None, size: int, device: torch.device) -> Iterator[Tensor]:
    """Cut into batches of at most `size` and nearly equal length, since a short last batch runs slowly."""
    for rows in np.array_split(np.arange(len(pixels)), -(-len(pixels) // size)):
        part = slice(rows[0], rows[-1] + 1)
        batch = pixels[part].to(device)
        yield batch if draws is None else augment(batch, draws[part])
