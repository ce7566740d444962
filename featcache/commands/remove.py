"""The remove command: deleting a set, slides or leftovers from a cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.commands.options import CacheOptions
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError, counted, examples
from featcache_stats.common.options import command, option
from featcache_stats.common.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from featcache.cache import removal
else:
    pd = deferred("pandas")
    removal = deferred("featcache.cache.removal")


@dataclass(frozen=True, kw_only=True)
class RemoveOptions(CacheOptions):
    slide: Sequence[str] = option("Remove this slide: from the set given, or else from every set.", (), metavar="ID")
    leftovers: bool = option("Remove only what killed jobs left behind. Running jobs are not disturbed.", False)

    def __post_init__(self) -> None:
        if self.leftovers and self.slide:
            raise UsageError("give --leftovers or --slide, not both")
        if not (self.features or self.slide or self.leftovers):
            raise UsageError("say what to remove: --features SET, --slide ID or --leftovers")


@dataclass(frozen=True)
class Removal(Result):
    """What `remove` deleted, and what it did not."""

    sets: tuple[str, ...] = ()
    slides: int = 0
    leftovers: int = 0  # files
    kept: tuple[str, ...] = ()  # the files and links that featcache did not write, by their paths inside the cache

    def __str__(self) -> str:
        what = counted(self.slides, "slide") if self.slides or self.sets else counted(self.leftovers, "leftover file")
        removed = f"Removed {''.join(f'the set {name} with ' for name in self.sets)}{what}."
        return f"{removed}\nKept what featcache did not write: {examples(self.kept)}" if self.kept else removed

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each file or link that was kept."""
        return pd.DataFrame({"kept": list(self.kept)})


@command(RemoveOptions)
def remove(options: RemoveOptions) -> Removal:
    """Remove a set, some slides, or the leftovers of killed jobs.

    With --features alone, that whole set is removed. Links, and files that featcache did not write, are kept.

    Returns
    -------
    Removal
        The `sets` that went, the numbers of `slides` and `leftovers`, and what was `kept`.

    Examples
    --------
    >>> import featcache
    >>> from featcache.synthetic.features import example_cache
    >>> print(featcache.remove(example_cache("cache"), slide="slide-2"))
    Removed 1 slide.
    """
    sets = Cache(options.cache).sets(options.features)
    if options.leftovers:
        return Removal(leftovers=sum(map(removal.clear_leftovers, sets)))
    if options.slide:
        slide_ids = sorted(set(options.slide))
        return Removal(slides=len(slide_ids), kept=tuple(removal.remove_slides(sets, slide_ids)))
    (features,) = sets
    before = len(features.records())
    kept = removal.remove_set(features)
    return Removal(sets=(features.name,), slides=before - len(features.records()), kept=tuple(kept))
