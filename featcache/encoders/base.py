"""The interface of a loaded encoder."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featcache.encoders.spec import EncoderSpec
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import SlideError

if TYPE_CHECKING:
    from featcache.encoders import augment, stain
else:
    augment = deferred("featcache.encoders.augment")
    stain = deferred("featcache.encoders.stain")

Features = NDArray[np.float32]
# (n, h, w, 3) uint8: a NumPy array, or a torch tensor that a GPU resized.
Patches = Any


class Encoder(ABC):
    """Turns patches into features. Calls block, take any number of patches, and may come from many threads at once.

    On a CPU a call runs on the calling thread alone, and `lanes` is 0. Otherwise `lanes` calls of about `batch_size`
    patches keep the devices busy.
    """

    width: int
    batch_size: int
    lanes = 0
    gpus = 0
    parameters = 0  # of a network on an accelerator
    device = "cpu"
    precision = "float32"

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec = spec

    def embed(self, patches: Patches) -> Features:
        """Return (n, d) features that float16 can hold."""
        return self._storable(self._run(self._stained(patches)))

    def embed_views(self, patches: Patches, coords: NDArray[np.integer], count: int) -> Features:
        """Return the (count, n, d) features of flipped and colour-jittered views, each fixed by its patch's place."""
        patches = self._stained(patches)
        return self._storable(np.stack([self._run(patches, augment.view_draws(coords, view)) for view in range(count)]))

    @abstractmethod
    def _run(self, patches: Patches, draws: Any = None) -> Features:
        """Embed the patches, augmented first if there are `draws`."""

    def _stained(self, patches: Patches) -> Patches:
        if self.spec.stain == "none":
            return patches
        return stain.normalize_stain(on_host(patches), self.spec.stain)

    def _storable(self, features: Features) -> Features:
        largest = np.abs(features).max()
        if not largest <= np.finfo(np.float16).max:
            raise SlideError(
                f'encoder "{self.spec.name}" gave a feature of {largest:.3g}, which the cache cannot hold '
                "(float16 ends at 65,504); check its weights and normalisation, or scale its output down"
            )
        return features


def on_host(patches: Patches) -> NDArray[np.uint8]:
    return patches if isinstance(patches, np.ndarray) else patches.cpu().numpy()
