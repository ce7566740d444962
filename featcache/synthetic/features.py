"""A tiny cache of random features, for trying things out."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.cache.recipe import Recipe
from featcache.cache.slide import CUTTING_VERSION, SlideData, SlideRecord
from featcache.cache.store import Cache, FeatureSet
from featcache_stats.common.options import user_path

PINK = (220, 160, 200)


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
    example_set(folder, slides=slides)
    return user_path(folder)


def example_set(folder: str | os.PathLike[str], *, slides: int = 3) -> FeatureSet:
    """Write the cache of `example_cache`, and return its set."""
    features = Cache(folder).create_set("example", Recipe({"encoder": "random"}, sampling={}))
    geometry: dict[str, Any] = {"footprint": 448.0, "mpp": 0.25, "width": 5 * 448, "height": 4 * 448}
    for number in range(1, slides + 1):
        record = SlideRecord(
            slide_id=f"slide-{number}", fingerprint=f"random-{number}", cutting_version=CUTTING_VERSION, **geometry
        )
        features.commit(record, _random_slide(np.random.default_rng(number)))
    return features


def _random_slide(rng: np.random.Generator) -> SlideData:
    rows, columns = np.divmod(np.arange(20), 5)
    pixels = PixelSpool()
    pixels.add(0, encode_image(np.full((16, 16, 3), PINK, np.uint8)))
    return SlideData(
        features=rng.normal(size=(20, 8)),
        coords=448 * np.column_stack([columns, rows]),
        views=rng.normal(size=(20, 2, 8)),
        quality={"tissue": np.ones(20)},
        thumbnail=np.full((32, 40, 3), PINK, np.uint8),
        mask=np.ones((4, 5), bool),
        pixels=pixels,
    )
