"""A synthetic cohort whose label is carried by a small share of the patches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from featcache.cache.recipe import Recipe
from featcache.cache.slide import CUTTING_VERSION, SlideData, SlideRecord
from featcache.cache.store import Cache

DATA = Path(__file__).parent / "data"
SIDE = 224


def planted_bags(
    patients: int, *, patches: int = 2000, width: int = 512, distance: float = 8, stain: float = 0.1, seed: int = 0
) -> Iterator[np.ndarray]:
    """Yield bags of standard normal features. In every second bag, 1% of the patches are moved by `distance`.

    Each bag also has an offset of its own, of standard deviation `stain`, which hides the signal from the bag's mean.
    """
    generator = torch.Generator().manual_seed(seed)
    direction = torch.nn.functional.normalize(torch.randn(width, generator=generator), dim=0)
    for patient in range(patients):
        bag = torch.randn(patches, width, generator=generator) + stain * torch.randn(width, generator=generator)
        bag[torch.randperm(patches, generator=generator)[: patches // 100]] += patient % 2 * distance * direction
        yield bag.half().numpy()


def planted_table(patients: int) -> pd.DataFrame:
    return pd.DataFrame(
        {"patient_id": [f"p{number:04}" for number in range(patients)], "label": np.arange(patients) % 2}
    )


def planted_cache(patients: int, *, patches: int = 2000, width: int = 512) -> tuple[Path, Path]:
    """Return the cache and the table of a cohort with that many patches and features each, writing them if need be."""
    cache = DATA / f"planted-{patients}-{patches}-{width}"
    table = cache.with_suffix(".csv")
    if not table.exists():
        feature_set = Cache(cache).create_set("planted", Recipe({"encoder": "planted"}, {}))
        coords = SIDE * np.column_stack(np.divmod(np.arange(patches), 50)[::-1])
        thumbnail = np.full((800, 1000, 3), 230, np.uint8)
        labels = planted_table(patients)
        for name, bag in zip(labels["patient_id"], planted_bags(patients, patches=patches, width=width), strict=True):
            record = SlideRecord(
                slide_id=name,
                fingerprint=name,
                footprint=SIDE,
                width=50 * SIDE,
                height=-(-patches // 50) * SIDE,
                cutting_version=CUTTING_VERSION,
            )
            feature_set.commit(record, SlideData(features=bag, coords=coords, thumbnail=thumbnail))
        labels.to_csv(table, index=False)
    return cache, table
