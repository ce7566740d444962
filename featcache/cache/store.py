"""The cache and its feature sets. Listing them imports neither zarr nor NumPy, so that a rerun starts at once."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from featcache.cache.folder import Folder, folder_at
from featcache.cache.marker import MARKER, from_marker, group_json, to_marker
from featcache.cache.recipe import Recipe, differences
from featcache.cache.slide import SlideData, SlideRecord
from featcache_stats.common.errors import DamagedSlideError, DataError, SlideError, UsageError, examples, suggestion

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from featcache.cache.pixels import KeptPixels

FORMAT_VERSION = 1
FAILURES = ".failures"
NAME_RULE = 'must be 1 to 240 bytes of printable text, without slashes, and not start with "." or "__"'


def is_valid_name(name: str) -> bool:
    """Say whether `name` can be that of a set or a slide: one zarr node, inside its parent."""
    if not name.isprintable() or name == MARKER or name.startswith((".", "__")):
        return False
    return 0 < len(name.encode()) <= 240 and not {"/", "\\"} & set(name)


class Cache:
    """A zarr hierarchy of feature sets, in a folder or at an `s3://` URL."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self.folder = folder_at(self.location)

    def exists(self) -> bool:
        return self.folder.read(MARKER) is not None

    def set_names(self) -> list[str]:
        names = [name for name in self.folder.names() if is_valid_name(name)]
        markers = self.folder.read_all([f"{name}/{MARKER}" for name in names])
        return [name for name, marker in zip(names, markers, strict=True) if marker is not None]

    def sets(self, name: str | None = None) -> list[FeatureSet]:
        """Open the set `name`, or every set."""
        if not self.exists():
            raise DataError(f"{self.location} is not a cache; make one with featcache extract or featcache import")
        names = self.set_names()
        if name is not None and name not in names:
            raise DataError(
                f'{self.location} has no set "{name}", only {examples(names) or "none"}{suggestion(name, names)}'
            )
        return [self._load(each) for each in names if name in (None, each)]

    def open_set(self, name: str | None = None) -> FeatureSet:
        """Open the set `name`, or the only one that has slides."""
        found = self.sets(name)
        if len(found) > 1:  # a first try in which every slide failed leaves an empty set
            found = [each for each in found if any(map(is_valid_name, each.folder.names()))] or found
        if not found:
            raise DataError(f"{self.location} holds no features yet; run featcache extract")
        if len(found) > 1:
            names = examples((each.name for each in found), 20)
            raise UsageError(f"{self.location} holds several sets ({names}); choose one with --features")
        return found[0]

    def find_set(self, name: str, recipe: Recipe) -> FeatureSet | None:
        """Open the set `name` if there is one, writing nothing. One with another recipe is an error."""
        if not is_valid_name(name):
            raise UsageError(f"the set's name {name!r} {NAME_RULE}")
        if (self.folder / name).read(MARKER) is None:
            return None
        found = self._load(name)
        if found.recipe.fingerprint != recipe.fingerprint:
            changes = "; ".join(differences(found.recipe.to_json(), recipe.to_json()))
            raise DataError(f'set "{name}" in {self.location} has another recipe ({changes}); choose another --name')
        return found

    def create_set(self, name: str, recipe: Recipe) -> FeatureSet:
        """Open the set `name`, making it and the cache if need be. Several jobs may do so at once."""
        if found := self.find_set(name, recipe):
            return found
        # Listed before the marker is looked for, since another job's sets appear only after its marker.
        strangers = [each for each in self.folder.names() if not each.startswith(".") and each != "lost+found"]
        if not self.exists():
            if strangers:
                raise DataError(
                    f"{self.location} holds other files ({examples(strangers, 3)}); give the cache its own folder"
                )
            self.folder.write_json(MARKER, group_json({}))
        attributes = {"format_version": FORMAT_VERSION, "recipe": recipe.to_json(), "fingerprint": recipe.fingerprint}
        (self.folder / name).write_json(MARKER, group_json(attributes))
        return FeatureSet(self, name, recipe)

    def _load(self, name: str) -> FeatureSet:
        where = f'set "{name}" in {self.location}'
        try:
            attributes = json.loads((self.folder / name).read(MARKER) or b"")["attributes"]
            if (version := attributes["format_version"]) != FORMAT_VERSION:
                raise DataError(f"{where} has format version {version}, not {FORMAT_VERSION}; upgrade featcache")
            recipe = Recipe.from_json(attributes["recipe"])
            if recipe.fingerprint == attributes["fingerprint"]:
                return FeatureSet(self, name, recipe)
        except (ValueError, KeyError, TypeError):
            pass
        raise DataError(f"{where} has a damaged {MARKER}, or is not featcache's; restore that file or delete the set")


@dataclass(frozen=True)
class FeatureSet:
    """Slides embedded with one recipe. Every read is checked, and damage raises DamagedSlideError."""

    cache: Cache
    name: str
    recipe: Recipe

    @property
    def folder(self) -> Folder:
        return self.cache.folder / self.name

    def records(self, slide_ids: list[str] | None = None) -> dict[str, SlideRecord]:
        """Read the records of all finished slides in the order of their ids, or of those among `slide_ids`."""
        ids = [each for each in (self.folder.names() if slide_ids is None else slide_ids) if is_valid_name(each)]
        markers = zip(ids, self.folder.read_all([f"{each}/{MARKER}" for each in ids]), strict=True)
        return {
            each: from_marker(each, stored, self.recipe.fingerprint) for each, stored in markers if stored is not None
        }

    def record(self, slide_id: str) -> SlideRecord:
        if found := self.records([slide_id]):
            return found[slide_id]
        raise DataError(f'set "{self.name}" has no slide "{slide_id}"{suggestion(slide_id, self.folder.names())}')

    def commit(self, record: SlideRecord, data: SlideData) -> SlideRecord:
        """Write a slide whole or not at all, in place of any other version of it, and return its full record."""
        from featcache.cache.commit import commit_slide

        if not is_valid_name(record.slide_id):
            raise SlideError(f"its id {NAME_RULE}")
        record = commit_slide(self.folder / record.slide_id, record, data, self.recipe.fingerprint)
        self.clear_failure(record.slide_id)
        return record

    def amend(self, record: SlideRecord, **changes: Any) -> None:
        """Change entries of a finished slide's record that its arrays do not depend on, such as `patient_id`."""
        (self.folder / record.slide_id).write_json(
            MARKER, to_marker(replace(record, **changes), self.recipe.fingerprint)
        )

    def read(self, record: SlideRecord, array: str, parts: list[slice]) -> list[NDArray[Any]]:
        """Read runs of rows from one of a slide's arrays."""
        from featcache.cache.arrays import read_array

        damage = record.damage
        if damage is None:
            if array not in record.shapes:
                raise DataError(f'slide "{record.slide_id}" of set "{self.name}" has no {array} in the cache')
            try:
                return read_array(self.folder / record.slide_id / array, record.shapes[array], parts)
            except ValueError as error:
                damage = f"{array}: {error}"
        raise DamagedSlideError(record.slide_id, self.name, damage)

    def _whole(self, slide_id: str, array: str) -> NDArray[Any]:
        return self.read(self.record(slide_id), array, [slice(None)])[0]

    def features(self, slide_id: str) -> NDArray[Any]:
        """Return (n, d) float16."""
        return self._whole(slide_id, "features")

    def coords(self, slide_id: str) -> NDArray[Any]:
        """Return (n, 2): x and y of each patch's top left corner at level 0."""
        return self._whole(slide_id, "coords")

    def views(self, slide_id: str) -> NDArray[Any]:
        """Return (n, views, d) float16: the features of each patch's augmented views."""
        return self._whole(slide_id, "views")

    def mask(self, slide_id: str) -> NDArray[Any]:
        """Return the tissue mask, which spans the whole slide."""
        return self._whole(slide_id, "mask")

    def quality(self, slide_id: str) -> dict[str, NDArray[Any]]:
        """Return (n,) float32 for each quality measure; an imported slide has none."""
        record = self.record(slide_id)
        if not record.quality and not record.damage:
            return {}
        return dict(zip(sorted(record.quality), self.read(record, "quality", [slice(None)])[0].T, strict=True))

    def thumbnail(self, slide_id: str) -> NDArray[Any]:
        """Return (h, w, 3) uint8, which spans the whole slide."""
        from featcache.cache.pixels import decode_image

        return decode_image(self._whole(slide_id, "thumbnail"))

    def pixels(self, slide_id: str) -> KeptPixels:
        from featcache.cache.pixels import KeptPixels

        record = self.record(slide_id)
        return KeptPixels(self.read(record, "pixel_index", [slice(None)])[0], partial(self.read, record, "pixels"))

    @property
    def _failures(self) -> Folder:
        return self.cache.folder / FAILURES / self.name

    def failures(self) -> dict[str, str]:
        """Map each slide whose last extraction failed to the cause."""
        ids = [each for each in self._failures.names() if is_valid_name(each)]
        return {each: json.loads(cause) for each, cause in zip(ids, self._failures.read_all(ids), strict=True) if cause}

    def record_failure(self, slide_id: str, cause: str) -> None:
        """Keep the cause for `featcache info`. It must name no folder, since folder names can identify a patient."""
        if is_valid_name(slide_id):
            self._failures.write_json(slide_id, cause)

    def clear_failure(self, slide_id: str) -> None:
        if self._failures.read(slide_id) is not None:
            self._failures.delete(slide_id)
            (self.cache.folder / FAILURES).prune()
