"""Cutting patches out of tiles on the device that decodes them. It mirrors `Mosaic`, and tests hold it to that."""

from collections.abc import Callable
from queue import SimpleQueue
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featcache.encoders.devices import fetched
from featcache.patches.on_device import on_stream, urgent_stream
from featcache.patches.tile_batches import JpegFiles, TileBatch
from featcache.slides.errors import GpuDecodingError
from featcache.slides.reader import WHITE

_LANES = 2  # one prepares its batch while the engines work on the other's
_MOST_DIFFERENCE = 2  # the mean, of 255. libjpeg shrinks a tile before it rounds, which makes up to 1.


class JpegDecoder(Protocol):
    def decode(self, files: JpegFiles) -> Tensor: ...


class DeviceCutter:
    """Takes batches from any thread."""

    def __init__(self, device: torch.device, new_decoder: Callable[[torch.device], JpegDecoder]) -> None:
        self._device = device
        self._free: SimpleQueue[tuple[JpegDecoder, torch.cuda.Stream | None]] = SimpleQueue()
        for _ in range(_LANES):
            self._free.put((new_decoder(device), urgent_stream(device)))

    def crops(self, batch: TileBatch) -> Tensor:
        """Return (n, side, side, 3) uint8 crops, ready for any stream. Raises GpuDecodingError where it cannot."""
        decoder, stream = self._free.get()
        try:
            with on_stream(stream), torch.inference_mode():
                return self._crops(decoder, batch)
        except torch.OutOfMemoryError:
            raise GpuDecodingError("the GPU has no memory to spare") from None
        finally:
            self._free.put((decoder, stream))

    def _crops(self, decoder: JpegDecoder, batch: TileBatch) -> Tensor:
        # Uploads come first, since each waits for all that the stream has been given.
        tiles = self._upload(batch.decoded)
        numbers, offsets, inside = map(self._upload, (batch.tiles, batch.offsets, batch.inside))
        difference = torch.zeros(1, device=self._device)
        if batch.witness:
            number, pixels = batch.witness
            expected = self._upload(pixels)
            decoded = _shrunk(decoder.decode(batch.files), batch.shrink)
            difference = (decoded[number].float() - expected).abs().mean()
            tiles = torch.cat([decoded, tiles])
        crops = _cut(tiles[numbers], offsets, batch.side)
        if (batch.inside < batch.side).any():
            beyond = torch.arange(batch.side, device=self._device) >= inside[..., None]  # (n, 2, side)
            crops.masked_fill_(beyond[:, 0, None, :, None] | beyond[:, 1, :, None, None], WHITE)
        if fetched(difference) > _MOST_DIFFERENCE:
            raise GpuDecodingError("the GPU gives other colours than libjpeg")
        return crops

    def _upload(self, values: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self._device)


def _shrunk(tiles: Tensor, shrink: int) -> Tensor:
    if shrink == 1:
        return tiles
    # In whole numbers, first down and then across, this moves fewer bytes than torch's pooling would.
    sums = tiles
    for axis in (1, 2):
        first, *others = sums.unflatten(axis, (-1, shrink)).unbind(axis + 1)
        sums = first.to(torch.int16, copy=True)
        for other in others:
            sums += other
    return sums.add_(shrink**2 // 2).floor_divide_(shrink**2).byte()


def _cut(tiles: Tensor, offsets: Tensor, side: int) -> Tensor:
    """From (n, k, k, height, width, 3) tiles, cut the square at each patch's offset."""
    count, across, _, height, width, _ = tiles.shape
    mosaics = tiles.transpose(2, 3).reshape(count, across * height, across * width, 3)
    windows = mosaics.unfold(1, side, 1).unfold(2, side, 1).movedim(3, -1)
    return windows[torch.arange(count, device=tiles.device), offsets[:, 1], offsets[:, 0]]
