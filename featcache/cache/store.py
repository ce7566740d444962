"""The cache and its feature sets. Listing them imports neither zarr nor NumPy, so that a rerun starts at once."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from featcache.cache.folder import Folder, folder_at
from featcache.cache.marker import MARKER, group_json
from featcache.cache.names import NAME_RULE, is_valid_name
from featcache.cache.ownership import has_own_attributes, is_zarr_node
from featcache.cache.recipe import Recipe, differences
from featcache.cache.slide import SlideRecord
from featcache.cache.slide_store import SlideStore
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DamagedSlideError, DataError, UsageError, examples, require_extra, suggestion

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from featcache.cache import dataset, frames, wrong_colours
    from featcache.cache.dataset import SlideDataset
else:
    dataset = deferred("featcache.cache.dataset")
    frames = deferred("featcache.cache.frames")
    wrong_colours = deferred("featcache.cache.wrong_colours")

FORMAT_VERSION = 1


def _is_set(marker: bytes | None) -> bool:
    """Tell a set, however damaged, from a plain folder and from a zarr group that a user keeps in the cache."""
    return marker is not None and (has_own_attributes(marker) or not is_zarr_node(marker))


def _visible_names(folder: Folder) -> list[str]:
    return [name for name in folder.names() if not name.startswith(".") and name != "lost+found"]


class Cache:
    """A zarr hierarchy of feature sets.

    Parameters
    ----------
    location : str or Path
        A folder or an `s3://` URL.

    Examples
    --------
    >>> import featcache
    >>> from featcache.synthetic.features import example_cache
    >>> cache = featcache.Cache(example_cache("cache"))
    >>> cache.set_names()
    ['example']
    >>> cache.open_set().features("slide-1").shape
    (20, 8)
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self.folder = folder_at(self.location)

    def __repr__(self) -> str:
        return f"Cache({self.location!r})"

    def exists(self) -> bool:
        """Say whether there is a cache at this location."""
        return self.folder.read(MARKER) is not None

    def set_names(self) -> list[str]:
        """List the names of the sets, in order."""
        names = [name for name in self.folder.names() if is_valid_name(name)]
        markers = self.folder.read_all([f"{name}/{MARKER}" for name in names])
        return [name for name, marker in zip(names, markers, strict=True) if _is_set(marker)]

    def sets(self, name: str | None = None) -> list[FeatureSet]:
        """Open the set `name`, or every set."""
        if not self.exists():
            raise DataError(f"{self.location} is not a cache; make one with featcache extract or featcache import")
        names = self.set_names()
        if name is not None and name not in names:
            raise DataError(
                f'{self.location} has no set "{name}", only {examples(names) or "none"}{suggestion(name, names)}'
            )
        return [self._load(set_name) for set_name in names if name in (None, set_name)]

    def open_set(self, name: str | None = None) -> FeatureSet:
        """Open one set.

        Parameters
        ----------
        name : str, optional
            Needed only where several sets have slides.

        Returns
        -------
        FeatureSet

        Examples
        --------
        >>> import featcache
        >>> from featcache.synthetic.features import example_cache
        >>> list(featcache.Cache(example_cache("cache")).open_set("example").records())
        ['slide-1', 'slide-2', 'slide-3']
        """
        found = self.sets(name)
        if len(found) > 1:  # a first try in which every slide failed leaves an empty set
            found = [features for features in found if any(map(is_valid_name, features.folder.names()))] or found
        if not found:
            raise DataError(f"{self.location} holds no features yet; run featcache extract")
        if len(found) > 1:
            names = examples((features.name for features in found), 20)
            raise UsageError(f"{self.location} holds several sets ({names}); choose one with --features")
        return found[0]

    def find_set(self, name: str, recipe: Recipe) -> FeatureSet | None:
        """Open the set `name` if there is one, writing nothing. Another recipe or a user's folder is an error."""
        if not is_valid_name(name):
            raise UsageError(f"the set's name {name!r} {NAME_RULE}")
        folder = self.folder / name
        # Listed before the marker is looked for, since another job's slides appear only after its marker.
        taken = _visible_names(folder) or folder.is_file() or folder.link_on_the_way()
        if not _is_set(folder.read(MARKER)):
            if taken:
                raise DataError(
                    f'{self.location} already holds "{name}", which is not a feature set; '
                    "move it away, or choose another --name"
                )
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
        strangers = _visible_names(self.folder)  # before the marker is looked for, as above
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


class FeatureSet(SlideStore):
    """Slides embedded with one recipe, as `Cache.open_set` gives them.

    `features`, `coords`, `quality`, `views`, `thumbnail`, `mask` and `pixels` each take a slide's id.
    Every read is checked, and damage raises an error that names the slide.

    Examples
    --------
    >>> from featcache.synthetic.features import example_set
    >>> features = example_set("cache")
    >>> features.coords("slide-1")[1].tolist()
    [448, 0]
    """

    def __init__(self, cache: Cache, name: str, recipe: Recipe) -> None:
        super().__init__(cache.folder, name, recipe)
        self.cache = cache

    def __repr__(self) -> str:
        return f"{self.cache!r}.open_set({self.name!r})"

    def _usable(self, slide_ids: str | Iterable[str] | None) -> list[SlideRecord]:
        """Read a record for each id given, repeats included, or for every slide. A damaged slide is an error."""
        if slide_ids is None:
            records = self.records()
            wanted = list(records)
        else:
            wanted = [slide_ids] if isinstance(slide_ids, str) else list(slide_ids)
            records = {slide_id: self.record(slide_id) for slide_id in wanted}
        if not records:
            raise DataError(f'set "{self.name}" has no slides to read')
        for record in wrong_colours.with_wrong_colours_marked(self, records).values():
            if record.damage:
                raise DamagedSlideError(record.slide_id, self.name, record.damage)
        return [records[slide_id] for slide_id in wanted]

    def dataset(self, slide_ids: Iterable[str] | None = None) -> SlideDataset:
        """Offer the slides to your own training loop. Each is read when it is asked for.

        Parameters
        ----------
        slide_ids : list of str, optional
            Only these slides, in this order. By default all, in the order of their ids.

        Returns
        -------
        torch.utils.data.Dataset
            An item is a dictionary with `slide_id`, `features` as (patches, d) float32, and, where the slide has
            them, `coords` as (patches, 2) int64.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> slides = example_set("cache").dataset()
        >>> len(slides), slides[0]["slide_id"], slides[0]["features"].shape
        (3, 'slide-1', torch.Size([20, 8]))
        """
        return dataset.SlideDataset(self, self._usable(slide_ids))

    def slide_means(self, slide_ids: Iterable[str] | None = None) -> pd.DataFrame:
        """Average each slide's features over its patches.

        Parameters
        ----------
        slide_ids : list of str, optional
            Only these slides, in this order. By default all, in the order of their ids.

        Returns
        -------
        pandas.DataFrame
            One row a slide, indexed by `slide_id`, with the columns `feature_0`, `feature_1` and so on.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").slide_means().shape
        (3, 8)
        """
        return frames.slide_means(self, self._usable(slide_ids))

    def to_anndata(
        self, slide_ids: Iterable[str] | None = None, *, level: Literal["patch", "slide"] = "patch"
    ) -> AnnData:
        """Load the set for scanpy and squidpy. It needs the extra `anndata`.

        Parameters
        ----------
        slide_ids : list of str, optional
            Only these slides, in this order. By default all, in the order of their ids.
        level : {'patch', 'slide'}, default 'patch'
            Whether an observation is a patch, or the mean of a slide's patches.

        Returns
        -------
        anndata.AnnData
            `X` is float32, and `obs` has `slide_id` and any known `patient_id`. Patches also have their quality
            measures in `obs`, and their centres in `obsm["spatial"]`.

        Examples
        --------
        >>> from featcache.synthetic.features import example_set
        >>> example_set("cache").to_anndata().shape
        (60, 8)
        """
        if level not in ("patch", "slide"):
            raise UsageError(f'`level` is "patch" or "slide", not {level!r}')
        require_extra("anndata", extra="anndata", purpose="to_anndata")
        convert = frames.patch_anndata if level == "patch" else frames.slide_anndata
        return convert(self, self._usable(slide_ids))
