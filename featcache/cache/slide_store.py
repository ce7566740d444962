"""Reading and writing the slides of one set. Listing them imports neither zarr nor NumPy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from featcache.cache.failure_log import FailureLog
from featcache.cache.folder import Folder
from featcache.cache.marker import MARKER, from_marker, to_marker
from featcache.cache.names import NAME_RULE, is_valid_name
from featcache.cache.ownership import has_own_attributes, slide_contents
from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData, SlideRecord
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DamagedSlideError, DataError, SlideError, UsageError, suggestion

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from featcache.cache import arrays, commit, pixels
    from featcache.cache.pixels import KeptPixels
else:
    arrays = deferred("featcache.cache.arrays")
    commit = deferred("featcache.cache.commit")
    pixels = deferred("featcache.cache.pixels")


@dataclass(frozen=True)
class SlideStore:
    """The slides of a set, one at a time. Every read is checked, and damage raises DamagedSlideError."""

    root: Folder  # of the cache
    name: str
    recipe: Recipe

    @property
    def folder(self) -> Folder:
        return self.root / self.name

    @property
    def failure_log(self) -> FailureLog:
        return FailureLog(self.root, self.name)

    def records(self, slide_ids: Iterable[str] | None = None) -> dict[str, SlideRecord]:
        """Read the records of the finished slides.

        Parameters
        ----------
        slide_ids : list of str, optional
            Only these slides, in this order. By default all, in the order of their ids.

        Returns
        -------
        dict
            A `SlideRecord` for each slide id that the set has.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> list(example_set("cache").records())
        ['slide-1', 'slide-2', 'slide-3']
        """
        if slide_ids is None:
            slide_ids = self.folder.names()
        wanted: list[Any] = [slide_ids] if isinstance(slide_ids, str) else list(slide_ids)
        if numbers := [slide_id for slide_id in wanted if not isinstance(slide_id, str)]:
            raise UsageError(f"a slide's id is text, not {numbers[0]!r}; read a table's ids with dtype=str")
        names = list(filter(is_valid_name, wanted))
        markers = zip(names, self.folder.read_all([f"{name}/{MARKER}" for name in names]), strict=True)
        return {
            name: from_marker(name, marker, self.recipe.fingerprint)
            for name, marker in markers
            if marker is not None and self._is_slide(name, marker)
        }

    def _is_slide(self, name: str, marker: bytes) -> bool:
        """Tell a slide, however damaged, from a zarr group that a user keeps in the set."""
        return has_own_attributes(marker) or MARKER not in slide_contents(self.folder / name).others

    def record(self, slide_id: str) -> SlideRecord:
        """Read what is known of a slide.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        SlideRecord
            Its patient, scale and size, and how it was made.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").record("slide-1").mpp
        0.25
        """
        if found := self.records([slide_id]):
            return found[slide_id]
        raise DataError(f'set "{self.name}" has no slide "{slide_id}"{suggestion(slide_id, self.folder.names())}')

    def obstacle(self, slide_id: str) -> str | None:
        """Say why a slide cannot be written, or give None. Asking first saves embedding it in vain."""
        if not is_valid_name(slide_id):
            return f"its id {NAME_RULE}"
        obstacle = slide_contents(self.folder / slide_id).obstacle
        return obstacle and f"{obstacle}; move that away"

    def commit(self, record: SlideRecord, data: SlideData) -> SlideRecord:
        """Write a slide whole or not at all, in place of any other version of it, and return its full record."""
        if obstacle := self.obstacle(record.slide_id):
            raise SlideError(obstacle)
        record = commit.commit_slide(self.folder / record.slide_id, record, data, self.recipe.fingerprint)
        self.failure_log.clear(record.slide_id)
        return record

    def amend(self, record: SlideRecord, **changes: Any) -> None:
        """Change entries of a finished slide's record that its arrays do not depend on, such as `patient_id`."""
        marker = to_marker(replace(record, **changes), self.recipe.fingerprint)
        (self.folder / record.slide_id).write_json(MARKER, marker)

    def read(self, record: SlideRecord, array: str, parts: list[slice]) -> list[NDArray[Any]]:
        """Read runs of rows from one of a slide's arrays."""
        damage = record.damage
        if damage is None:
            if array not in record.shapes:
                raise DataError(f'slide "{record.slide_id}" of set "{self.name}" has no {array} in the cache')
            try:
                return arrays.read_array(self.folder / record.slide_id / array, record.shapes[array], parts)
            except ValueError as error:
                damage = f"{array}: {error}"
        raise DamagedSlideError(record.slide_id, self.name, damage)

    def whole(self, record: SlideRecord, array: str) -> NDArray[Any]:
        """Read all of one of a slide's arrays."""
        return self.read(record, array, [slice(None)])[0]

    def features(self, slide_id: str) -> NDArray[Any]:
        """Read a slide's vectors.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        numpy.ndarray
            (patches, d) float16.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").features("slide-1").shape
        (20, 8)
        """
        return self.whole(self.record(slide_id), "features")

    def coords(self, slide_id: str) -> NDArray[Any]:
        """Read where a slide's patches lie.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        numpy.ndarray
            (patches, 2): x and y of each patch's top left corner at level 0.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").coords("slide-1")[1].tolist()
        [448, 0]
        """
        return self.whole(self.record(slide_id), "coords")

    def views(self, slide_id: str) -> NDArray[Any]:
        """Read the features of each patch's augmented views.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        numpy.ndarray
            (patches, views, d) float16.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").views("slide-1").shape
        (20, 2, 8)
        """
        return self.whole(self.record(slide_id), "views")

    def mask(self, slide_id: str) -> NDArray[Any]:
        """Read a slide's tissue mask.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        numpy.ndarray
            (height, width) bool, spanning the whole slide.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").mask("slide-1").shape
        (4, 5)
        """
        return self.whole(self.record(slide_id), "mask")

    def quality(self, slide_id: str) -> dict[str, NDArray[Any]]:
        """Read the quality measures of a slide's patches.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        dict
            (patches,) float32 for each measure. An imported slide has none.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").quality("slide-1")["tissue"].shape
        (20,)
        """
        record = self.record(slide_id)
        if not record.quality and not record.damage:
            return {}
        return dict(zip(sorted(record.quality), self.whole(record, "quality").T, strict=True))

    def thumbnail(self, slide_id: str) -> NDArray[Any]:
        """Read a small picture of a slide.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        numpy.ndarray
            (height, width, 3) uint8, spanning the whole slide.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").thumbnail("slide-1").shape
        (32, 40, 3)
        """
        return pixels.decode_image(self.whole(self.record(slide_id), "thumbnail"))

    def pixels(self, slide_id: str) -> KeptPixels:
        """Open the patches whose pixels a slide keeps.

        Parameters
        ----------
        slide_id : str

        Returns
        -------
        KeptPixels
            Its `read()` gives (kept, side, side, 3) uint8, and its `rows` are their rows in the features.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").pixels("slide-1").read().shape
        (1, 16, 16, 3)
        """
        record = self.record(slide_id)
        return pixels.KeptPixels(self.whole(record, "pixel_index"), partial(self.read, record, "pixels"))

    def failures(self) -> dict[str, str]:
        """Map each slide whose last extraction or import failed to the cause."""
        return self.failure_log.causes()
