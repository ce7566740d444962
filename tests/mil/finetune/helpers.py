"""Small synthetic cohorts with cached pixels, and a small network to tune on them."""

import numpy as np
import pandas as pd
import torch

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.cache.recipe import Recipe
from featcache.cache.store import Cache
from featcache.encoders.resolve import resolve
from featcache.mil.data.cohort import Patient
from featcache.mil.data.selection import BagSlide
from featcache.mil.finetune.config import FinetuneConfig
from featcache.mil.finetune.tuner import Tuner
from tests.encoders.helpers import embed, small_network
from tests.mil.helpers import add_slide, grid

SIDE = 16


def recognisable(patients=40, *, patches=12, seed=0, striped=0.0):
    """Each patient has a colour of their own and a random label. Mutants have stripes on a share of their patches."""
    rng = np.random.default_rng(seed)
    labels = rng.permuted(np.tile([0, 0, 1, 1], (patients // 4, 1)), axis=1).ravel()
    pixels = rng.uniform(80, 170, (patients, 1, 1, 1, 3)) + rng.normal(0, 4, (patients, patches, SIDE, SIDE, 3))
    pixels[labels == 1, : round(striped * patches)] += np.resize([70, 70, 70, -70, -70, -70], SIDE)[:, None, None]
    table = {
        "patient_id": [f"p{each:02}" for each in range(patients)],
        "mutant": labels,
        "days": np.ceil(1000 * rng.exponential(np.exp(-3.0 * labels))),
        "dead": rng.permutation(patients) % 4 > 0,
    }
    return pixels.clip(0, 255).astype(np.uint8), pd.DataFrame(table)


def write_pixels(cache, pixels, *, encoder=None, kept=slice(None), prefix="p"):
    """Cache a slide for each patient, keeping the pixels of the rows `kept`."""
    spec = resolve(encoder or small_network())
    recipe, side = Recipe(spec.embedding() | {"mpp": 1.0, "patch_size": pixels.shape[2]}, {}), pixels.shape[2]
    for number, patches in enumerate(pixels):
        spool, rows = PixelSpool(), range(len(patches))[kept]
        for row in rows:
            spool.add(row, encode_image(patches[row]))
        add_slide(
            cache, f"{prefix}{number:02}", embed(spec, patches), recipe=recipe, pixels=spool if rows else None,
            coords=grid(len(patches), side), thumbnail=np.full((32, 32, 3), 200, np.uint8),
            record={"footprint": side, "mpp": 1.0, "width": 4 * side, "height": 4 * side},
        )  # fmt: skip
    return cache


def tuner_of(cache, device="cpu", encoder=None, **options):
    feature_set = Cache(cache).open_set()
    patients = [
        Patient(name, (BagSlide(record, feature_set.pixels(name).rows),))
        for name, record in feature_set.records().items()
    ]
    config = FinetuneConfig(**{"finetune": "end-to-end", **options})
    return Tuner(config, feature_set, patients, torch.device(device), encoder or small_network())
