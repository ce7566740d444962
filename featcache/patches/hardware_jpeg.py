"""Decoding JPEG files on the engines that data-centre GPUs have for it, through nvImageCodec."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import simplejpeg
import torch
from torch import Tensor

from featcache.patches.tile_batches import JpegFiles
from featcache.slides.errors import GpuDecodingError
from featcache.slides.reader import white

_TRIAL_SIZE = (72, 72)


@contextmanager
def _without_standard_error() -> Iterator[None]:
    """nvImageCodec prints about each of its codecs that is not installed."""
    kept = os.dup(2)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


class HardwareJpeg:
    """One thread's decoder, with memory of its own for the tiles. Raises GpuDecodingError on a GPU without engines."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tiles = torch.empty((0, 0, 0, 3), dtype=torch.uint8)
        self._images: dict[tuple[int, int], Any] = {}  # nvImageCodec's view of each span of those
        with _without_standard_error():
            self._library = library = import_module("nvidia.nvimgcodec")
            # The engine takes all three channels for YCbCr, whatever a file's markers say. Asked for YCbCr, it
            # converts nothing, which is what RGB tiles need.
            self._to_rgb = library.DecodeParams(apply_exif_orientation=False, color_spec=library.ColorSpec.SRGB)
            self._as_stored = library.DecodeParams(apply_exif_orientation=False, color_spec=library.ColorSpec.SYCC)
            backends = [library.Backend(library.BackendKind.HW_GPU_ONLY)]
            trial = np.frombuffer(simplejpeg.encode_jpeg(white(*_TRIAL_SIZE)), np.uint8)
            try:
                self._decoders = {
                    interpolated: library.Decoder(device.index or 0, 1, backends, f":fancy_upsampling={interpolated:d}")
                    for interpolated in (False, True)
                }
                self.decode(JpegFiles(trial, [len(trial)], [1], _TRIAL_SIZE, ycbcr=True, interpolated=True))
            except RuntimeError as error:
                raise GpuDecodingError(f"nvImageCodec cannot start ({error})") from None
        torch.cuda.synchronize(device)

    def decode(self, files: JpegFiles) -> Tensor:
        """Return (n, height, width, 3) RGB tiles on the current stream. The next call overwrites them."""
        stream = torch.cuda.current_stream(self._device).cuda_stream
        total = sum(files.counts)
        if total > len(self._tiles) or self._tiles.shape[1:3] != files.tile_size:
            self._images.clear()
            self._tiles = torch.empty((total * 9 // 8, *files.tile_size, 3), dtype=torch.uint8, device=self._device)
        spans = list(pairwise(accumulate(files.counts, initial=0)))
        for start, stop in set(spans) - self._images.keys():
            self._images[start, stop] = self._library.as_image(self._tiles[start:stop].flatten(0, 1), stream)
        decoded = self._decoders[files.interpolated].decode(
            [self._library.CodeStream(file) for file in files.split()],
            images=[self._images[span] for span in spans],
            params=self._to_rgb if files.ycbcr else self._as_stored,
            cuda_stream=stream,
        )
        if any(image is None for image in decoded):
            raise GpuDecodingError("the GPU has no JPEG engine that takes its tiles")
        return self._tiles[:total]
