"""Flips and colour jitter for a whole batch at once, on whichever device holds it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# One patch's augmentation is this many numbers from 0 to 1: two flips, brightness, contrast, saturation and hue.
DRAWS = 6
BRIGHTNESS = CONTRAST = SATURATION = 0.2  # a factor within this much of 1
HUE = 0.04  # turns, either way

_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])
_FROM_YIQ = _TO_YIQ.inverse()


def view_draws(coords: NDArray[np.integer], view: int) -> Tensor:
    """The draws for one cached view of each patch. They depend on its place alone, so not on how it was batched."""
    states = [np.random.SeedSequence([x % 2**32, y % 2**32, view]).generate_state(DRAWS) for x, y in coords.tolist()]
    return torch.from_numpy(np.stack(states) / 2**32).float()


def augment(pixels: Tensor, draws: Tensor) -> Tensor:
    """Augment (n, h, w, 3) uint8 pixels by (n, DRAWS) draws on the CPU, giving floats from 0 to 255."""
    for axis in (1, 2):
        flipped = (draws[:, axis - 1] < 0.5).to(pixels.device)
        pixels = torch.where(flipped[:, None, None, None], pixels.flip(axis), pixels)
    spread = torch.tensor([BRIGHTNESS, CONTRAST, SATURATION, 2 * math.pi * HUE])
    brightness, contrast, saturation, angle = ((2 * draws[:, 2:] - 1) * spread + torch.tensor([1, 1, 1, 0])).T
    # In luma and chroma the four jitters are one affine map, so the pixels are passed over once.
    chroma = torch.zeros(len(draws), 3, 3)
    chroma[:, 0, 0] = 1
    chroma[:, 1, 1] = chroma[:, 2, 2] = saturation * angle.cos()
    chroma[:, 2, 1] = saturation * angle.sin()
    chroma[:, 1, 2] = -chroma[:, 2, 1]
    mixing = (brightness * contrast)[:, None, None] * (_FROM_YIQ @ chroma @ _TO_YIQ).mT
    to_grey = (brightness * (1 - contrast))[:, None, None] * _TO_YIQ[0, :, None]
    colours = pixels.flatten(1, 2).float()
    with torch.autocast(pixels.device.type, enabled=False):
        mean = colours.view(*pixels.shape[:2], -1).mean(1).view(len(pixels), -1, 3).mean(1, keepdim=True)
        grey = mean @ to_grey.to(pixels.device)
        jittered = torch.baddbmm(grey, colours, mixing.to(pixels.device))
    return jittered.clamp_(0, 255).view(pixels.shape)
