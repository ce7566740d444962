"""The baselines: the loops that researchers write by hand around OpenSlide."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from openslide import OpenSlide
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import Compose, Normalize, ToTensor

from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD

PATCH_SIZE = 224


class PlainPatches(Dataset[torch.Tensor]):
    """`read_region` a patch from the coarsest level that is fine enough, PIL's resize, ToTensor and Normalize."""

    def __init__(self, path: Path, coords: NDArray[Any], footprint: float) -> None:
        self._path, self._coords, self._footprint = path, coords.tolist(), footprint
        self._slide: OpenSlide | None = None
        self._transform = Compose([ToTensor(), Normalize(IMAGENET_MEAN, IMAGENET_STD)])

    def __len__(self) -> int:
        return len(self._coords)

    def __getitem__(self, index: int) -> torch.Tensor:
        slide = self._slide = self._slide or OpenSlide(self._path)
        level = slide.get_best_level_for_downsample(1.05 * self._footprint / PATCH_SIZE)
        side = round(self._footprint / slide.level_downsamples[level])
        patch = slide.read_region(self._coords[index], level, (side, side)).convert("RGB")
        return self._transform(patch.resize((PATCH_SIZE, PATCH_SIZE), Image.Resampling.BILINEAR))


def plain_rate(patches: PlainPatches) -> float:
    """Patches for each CPU-second, with no model, and with neither start-up nor tissue finding counted."""
    torch.set_num_threads(1)
    patches[0]
    started = time.process_time()
    for index in range(len(patches)):
        patches[index]
    return len(patches) / (time.process_time() - started)


def network_rate(
    patches: PlainPatches, name: str, *, device: str, batch_size: int, workers: int, threads: int
) -> float:
    """Patches a second of the plain loop with a channels-last timm model, not counting the first batch."""
    torch.set_num_threads(threads)
    model = timm.create_model(name, num_classes=0).eval().to(device, memory_format=torch.channels_last)
    loader = DataLoader(patches, batch_size, num_workers=workers, pin_memory=device == "cuda")
    ends = []
    with torch.inference_mode(), torch.autocast(device, torch.float16, enabled=device == "cuda"):
        for batch in loader:
            model(batch.to(device, memory_format=torch.channels_last, non_blocking=True)).cpu()
            ends.append(time.perf_counter())
    return (len(patches) - batch_size) / float(np.ptp(ends))
