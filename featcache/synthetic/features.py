"""A tiny cache of random features, for trying things out."""

import os
from pathlib import Path

import numpy as np

from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import Cache
from featcache_stats.common.options import user_path


def example_cache(folder: str | os.PathLike[str], *, slides: int = 3) -> Path:
    """Write the set "example", whose slides each have 20 patches of 8 random features.

    Parameters
    ----------
    folder : str or Path
        The cache to write.
    slides : int, default 3
        How many slides, which are named `slide-1`, `slide-2` and so on.

    Returns
    -------
    Path
        The cache's folder.

    Examples
    --------
    >>> from featcache.synthetic.features import example_cache
    >>> example_cache("cache").name
    'cache'
    """
    features = Cache(folder).create_set("example", Recipe({"encoder": "random"}, sampling={}))
    rows, columns = np.divmod(np.arange(20), 5)
    for number in range(1, slides + 1):
        record = SlideRecord(slide_id=f"slide-{number}", fingerprint=f"random-{number}", footprint=448.0, mpp=0.25)
        vectors = np.random.default_rng(number).normal(size=(20, 8))
        features.commit(record, SlideData(features=vectors, coords=448 * np.column_stack([columns, rows])))
    return user_path(folder)
