"""The baselines: the loops that researchers write by hand around OpenSlide."""

import time
from contextlib import closing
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
from featcache.patches.mosaic import choose_zoom
from featcache.slides.tiff import TiffReader

PATCH_SIZE = 224


class PlainPatches(Dataset[torch.Tensor]):
    """`read_region` a patch from the coarsest level that is fine enough, PIL's resize, ToTensor and Normalize."""

    def __init__(self, path: Path, coords: NDArray[Any], footprint: int) -> None:
        self._path = path
        self._coords = coords.tolist()
        self.footprint = footprint
        self._slide: OpenSlide | None = None
        self._transform = Compose([ToTensor(), Normalize(IMAGENET_MEAN, IMAGENET_STD)])

    def __len__(self) -> int:
        return len(self._coords)

    def __getitem__(self, index: int) -> torch.Tensor:
        slide = self._slide = self._slide or OpenSlide(self._path)
        level = slide.get_best_level_for_downsample(1.05 * self.footprint / PATCH_SIZE)
        side = round(self.footprint / slide.level_downsamples[level])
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
    """Patches a second of the plain loop with a channels-last timm model, not counting each worker's first batch."""
    torch.set_num_threads(threads)
    model = timm.create_model(name, num_classes=0).eval().to(device, memory_format=torch.channels_last)
    loader = DataLoader(patches, batch_size, num_workers=workers, pin_memory=device == "cuda")
    ends = []
    with torch.inference_mode(), torch.autocast(device, torch.float16, enabled=device == "cuda"):
        for batch in loader:
            model(batch.to(device, memory_format=torch.channels_last, non_blocking=True)).cpu()
            ends.append(time.perf_counter())
    # Workers start together and so deliver in rounds, of which only whole ones are counted.
    rounds = ends[: len(patches) // batch_size][max(workers, 1) - 1 :: max(workers, 1)]
    return batch_size * max(workers, 1) * (len(rounds) - 1) / float(np.ptp(rounds))


def floor_rate(path: Path, footprint: int) -> float:
    """Patches a second if one core did nothing but decode their tiles, once each, with libjpeg-turbo."""
    with closing(TiffReader(path)) as reader:
        index, shrink = choose_zoom(reader.levels, footprint / PATCH_SIZE)
        level = reader.levels[index]
        around = range(-4, 4)
        positions = [(level.rows // 2 + down, level.columns // 2 + across) for down in around for across in around]
        started = time.perf_counter()
        tiles = 0
        while (elapsed := time.perf_counter() - started) < 1:
            tiles += sum(len(reader.read_tiles(index, [position], shrink)) for position in positions)
    return tiles / elapsed * level.tile_width * level.tile_height * (level.downsample / footprint) ** 2
