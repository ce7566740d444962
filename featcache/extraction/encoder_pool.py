"""The loaded encoders of an extraction, and the threads that run them."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from featcache.encoders.load import Encoder, load_encoder
from featcache.encoders.spec import USUAL_PATCH_SIZE, EncoderSpec, check_device
from featcache.extraction.plan import Plan
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    from featcache.encoders import devices
    from featcache.patches import on_device
else:
    devices = deferred("featcache.encoders.devices")
    on_device = deferred("featcache.patches.on_device")

# In patches of the usual size. Larger batches would only cost memory, since every decoder holds one.
_LARGEST_BATCH = {"cpu": 32, "accelerator": 128}


def load_encoders(plan: Plan) -> dict[EncoderSpec, Encoder]:
    if check_device(plan.device) not in ("auto", "cpu"):
        devices.choose_devices(plan.device)  # an absent device is an error even for `colors`, which would not use it
    specs = [target.spec for target in plan.targets] + ([plan.selector[1]] if plan.selector else [])
    load = partial(load_encoder, patch_size=plan.sampling.patch_size, device=plan.device, precision=plan.precision)
    return {spec: load(spec) for spec in specs}


def _finisher(plan: Plan, encoders: Mapping[EncoderSpec, Encoder]) -> "on_device.Finisher | None":
    """Patches are resized and measured on a GPU, unless something on the CPU needs them after that."""
    if plan.icc or any(encoder.device != "cuda" or spec.stain != "none" for spec, encoder in encoders.items()):
        return None
    return on_device.Finisher(plan.sampling, devices.choose_devices(plan.device)[0])


class EncoderPool:
    """A plan's encoders behind a short queue, which holds decoding back when the model is the slower."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.encoders = load_encoders(plan)
        import_module("featcache.cache.commit")  # here, so that importing zarr is not counted as waiting on storage
        self.finisher = _finisher(plan, self.encoders)
        self.workers = plan.workers or usable_cpus()
        lanes = max(encoder.lanes for encoder in self.encoders.values())
        # Stain normalisation runs on the calling thread, even where the network does not.
        stained = any(spec.stain != "none" for spec in self.encoders)
        self.lanes = lanes or self.workers
        threads = max(self.lanes, self.workers) if stained else self.lanes
        largest = _LARGEST_BATCH["accelerator" if lanes else "cpu"] * USUAL_PATCH_SIZE**2 // plan.sampling.patch_size**2
        suited = min(largest, *(encoder.batch_size for encoder in self.encoders.values()))
        self.batch_size = plan.batch_size or max(suited, 1)
        self._threads = ThreadPoolExecutor(threads, "model")
        self._room = threading.Semaphore(2 * threads)

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        self._room.acquire()
        try:
            future = self._threads.submit(work)
        except RuntimeError:  # closed
            self._room.release()
            raise
        future.add_done_callback(lambda _: self._room.release())
        return future

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
