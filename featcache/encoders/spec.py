"""What an encoder is, as plain data that needs no torch."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from featcache_stats.common.errors import UsageError

Stain = Literal["none", "macenko", "reinhard"]
Precision = Literal["auto", "float32", "bfloat16"]
Color = tuple[float, float, float]

IMAGENET_MEAN: Color = (0.485, 0.456, 0.406)
IMAGENET_STD: Color = (0.229, 0.224, 0.225)
MAX_NORMALISATION = 10  # a larger mean or std was meant for pixels from 0 to 255
USUAL_MPP = 0.5
USUAL_PATCH_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    """An encoder with its weights at hand. Two specs are equal when they give the same vectors for the same pixels.

    `source` is the repository on the Hugging Face hub or the name that a package registered, and is empty for weights
    of the user's own. `library` names a loader and `pooling` a pooling. `network` is a digest of the architecture and
    its settings. `architecture` is set only where the folder's config does not name the network to build.
    """

    name: str = field(compare=False)
    source: str = field(default="", compare=False)
    library: str
    weights: str
    network: str
    pooling: str = "model"
    mean: Color = IMAGENET_MEAN
    std: Color = IMAGENET_STD
    stain: Stain = "none"
    mpp: float = field(default=USUAL_MPP, compare=False)
    patch_size: int = field(default=USUAL_PATCH_SIZE, compare=False)
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)
    architecture: str = field(default="", compare=False)
    weights_file: Path | None = field(default=None, compare=False)
    module: Any = field(default=None, compare=False, repr=False)

    @property
    def folder(self) -> Path | None:
        return self.weights_file.parent if self.weights_file else None

    def embedding(self) -> dict[str, Any]:
        """The encoder's part of a recipe. It holds no path, since a folder's name can identify a patient."""
        return {
            "encoder": self.source or self.library,
            "weights": self.weights,
            "network": self.network,
            "pooling": self.pooling,
            "mean": list(self.mean),
            "std": list(self.std),
            "stain": self.stain,
        }


def check_device(name: str) -> str:
    """Check the form of a device's name without importing torch, and return it in small letters."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", wanted := name.strip().lower()):
        raise UsageError(f'--device: "{name}" is none of auto, cpu, mps, cuda and cuda:N')
    return wanted
