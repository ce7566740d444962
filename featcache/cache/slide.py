"""What the cache holds for one slide: a record, which is also its marker, and arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from featcache.cache.recipe import digest

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from featcache.cache.pixels import PixelSpool

CUTTING_VERSION = 2  # raise it, and extend CUTTING_CHANGES, with each fix that changes pixels or patches
CUTTING_CHANGES = {
    2: "it read some JPEG 2000, YCbCr and empty tiles in wrong colours, and missed pale tissue",
}  # for each version, what was wrong with the one before


@dataclass(frozen=True, kw_only=True)
class SlideRecord:
    """The attributes of a slide's group. Imported slides lack what their files did not say."""

    slide_id: str
    fingerprint: str
    patient_id: str | None = None
    footprint: float | None = None  # a patch's side in level-0 pixels
    mpp: float | None = None  # at level 0
    width: int | None = None  # at level 0; the thumbnail and the mask span this width and height
    height: int | None = None
    bounds_x: int = 0  # where the scanned area starts at level 0, which is QuPath's origin
    bounds_y: int = 0
    in_microns: bool = False  # coords and footprint are microns: the slide was imported so, and its scale is unknown
    reader: str | None = None
    device: str | None = None
    precision: str | None = None
    unreadable: int = 0  # patches left out because a tile under them was corrupt
    inputs: Mapping[str, Any] = field(default_factory=dict)  # what else decided this slide, such as a stated scale
    cutting_version: int = 1  # of the code that read the slide and chose its patches
    pen_share: float | None = None  # of the area that is either tissue or pen; version 1 did not keep it
    max_patches: int | None = None  # the size of the sample, if the slide holds only a sample of its patches
    keep_pixels: int | None = None  # how many patches' pixels a partial slide is to keep as it grows
    grid_patches: int | None = None  # how many patches the slide has in all, cached or not
    origin: str | None = None  # short checksums of its file's folder and name, which tell a namesake from it
    unknown: Mapping[str, Any] = field(default_factory=dict)  # attributes of a later featcache, kept as they are

    # The store fills in the rest.
    shapes: Mapping[str, list[int]] = field(default_factory=dict)  # of each array
    quality: Mapping[str, float] = field(default_factory=dict)  # the mean of each measure
    size: int = 0  # bytes, before compression
    damage: str | None = None  # why the slide cannot be read and must be extracted again

    @property
    def patches(self) -> int:
        return self.shapes.get("features", [0])[0]

    @property
    def partial(self) -> bool:
        """Whether the slide holds only a sample of its patches."""
        return self.max_patches is not None

    @property
    def outdated(self) -> bool:
        """Whether code that has since been corrected cut the slide. Imported slides were not cut by featcache."""
        return self.reader not in (None, "import") and self.cutting_version < CUTTING_VERSION

    @property
    def dimension(self) -> int:
        return self.shapes.get("features", [0, 0])[1]

    @property
    def views(self) -> int:
        return self.shapes.get("views", [0, 0])[1]

    @property
    def kept_pixels(self) -> int:
        return self.shapes.get("pixel_index", [0])[0]

    @property
    def source(self) -> str:
        """A hash of what the slide was made from; two records with the same hash are the same work."""
        return digest([self.fingerprint, self.inputs, self.mpp, self.patches, self.views, self.kept_pixels])


@dataclass(frozen=True, kw_only=True)
class SlideData:
    """A slide's arrays, row i of each being patch i. They are written a chunk at a time, so memory maps will do."""

    features: NDArray[Any]  # (n, d), stored as float16
    coords: NDArray[Any] | None = None  # (n, 2): x and y of the top left corner at level 0
    quality: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # (n,) for each measure
    views: NDArray[Any] | None = None  # (n, views, d), stored as float16
    thumbnail: NDArray[Any] | None = None  # (h, w, 3) uint8, stored as JPEG
    mask: NDArray[Any] | None = None  # (h, w) bool, of any size
    pixels: PixelSpool | None = None
