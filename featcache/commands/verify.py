"""The verify command: whether every slide of a cache is whole."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.commands.options import CacheOptions
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted
from featcache_stats.common.options import command
from featcache_stats.common.results import Result, frame_of

if TYPE_CHECKING:
    import pandas as pd

    from featcache.cache import verification
else:
    verification = deferred("featcache.cache.verification")


@dataclass(frozen=True)
class Damage:
    """A slide that cannot be used, and the set that holds it."""

    features: str
    slide_id: str
    cause: str


@dataclass(frozen=True)
class Verification(Result):
    """What `verify` found."""

    checked: int
    damaged: tuple[Damage, ...]

    def __str__(self) -> str:
        lines = [f"{damage.features}/{damage.slide_id}: {damage.cause}" for damage in self.damaged]
        verdict = f"{len(lines):,} damaged, which the next extract or import redoes" if lines else "all whole"
        return "\n".join([*lines, f"Checked {counted(self.checked, 'slide')}: {verdict}."])

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each damaged slide."""
        return frame_of(Damage, self.damaged)


@command(CacheOptions)
def verify(options: CacheOptions) -> Verification:
    """Check every checksum, and name the slides that are damaged or were read in wrong colours.

    They are marked in the cache, so that the next extract redoes them. No slide file is needed.

    Returns
    -------
    Verification
        `checked` counts the slides, and `damaged` or `to_frame()` gives the cause for each one that failed.

    Examples
    --------
    >>> import featcache
    >>> from featcache.synthetic.features import example_cache
    >>> print(featcache.verify(example_cache("cache")))
    Checked 3 slides: all whole.
    """
    checked = 0
    damaged: list[Damage] = []
    for features in Cache(options.cache).sets(options.features):
        causes = verification.verify_set(features)
        checked += len(causes)
        damaged += [Damage(features.name, slide_id, cause) for slide_id, cause in causes.items() if cause]
    return Verification(checked, tuple(damaged))
