"""Small synthetic cohorts: features with a planted signal, in memory or in a cache."""

import numpy as np
import pandas as pd

from featcache.cache.recipe import Recipe, digest
from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import Cache
from featcache.mil.data.bags import MemoryBags
from featcache.mil.heads.registry import head_named
from featcache.mil.training.cross_validation import TrainingTask, fit_splits, pooled
from featcache.mil.training.presets import head_configs
from featcache_stats.clinical.patients import read_patients
from featcache_stats.options import OutcomeOptions, TableOptions
from featcache_stats.outcomes import read_outcomes

RECIPE = Recipe({"encoder": "planted", "mpp": 1.0, "patch_size": 32}, {})
OUTCOMES = {
    "survival": {"time": "days", "event": "dead"},
    "binary": {"label": ["mutant"]},
    "multiclass": {"label": ["subtype"]},
    "numeric": {"target": "size"},
}
QUICK = {"head": "mean", "repeats": 1, "epochs": 3, "hidden": 16}


def planted(patients=48, *, patches=12, width=8, strength=3.0, seed=0, prefix="p"):
    """Return bags whose first feature follows a hidden severity, and a table of four outcomes that follow it too."""
    rng = np.random.default_rng(seed)
    severity = rng.standard_normal(patients)
    bags = [rng.standard_normal((rng.integers(patches // 2, patches + 1), width)) for _ in range(patients)]
    for bag, each in zip(bags, severity, strict=True):
        bag[:, 0] += strength * each
    table = {
        "patient_id": [f"{prefix}{each:03}" for each in range(patients)],
        "days": np.ceil(1000 * rng.exponential(np.exp(-3 * severity))),
        "dead": (rng.random(patients) < 0.7).astype(int),
        "mutant": (severity > 0.3).astype(int),
        "subtype": np.array(["low", "middle", "high"])[np.digitize(severity, [-0.4, 0.4])],
        "size": 50 + 10 * severity,
    }
    return [bag.astype(np.float16) for bag in bags], pd.DataFrame(table)


def outcome_of(table, kind):
    return read_outcomes(read_patients(TableOptions(table=[table])), OutcomeOptions(**OUTCOMES[kind]))[0]


def grid(count, side=32, columns=4):
    return side * np.column_stack([np.arange(count) % columns, np.arange(count) // columns])


def add_slide(cache, slide_id, features, *, recipe=RECIPE, record=None, **data):
    """Commit a slide whose fingerprint follows its features."""
    fields = {"slide_id": slide_id, "fingerprint": digest(np.asarray(features).tolist()), **(record or {})}
    Cache(cache).create_set("set", recipe).commit(SlideRecord(**fields), SlideData(features=features, **data))


def write_cache(cache, slide_ids, bags, **settings):
    for slide_id, bag in zip(slide_ids, bags, strict=True):
        add_slide(cache, slide_id, bag, **settings)
    return cache


def cross_validate(arrays, outcome, splits, *, head="auto", seed=0, **settings):
    """Train as `fit-mil` does, with these fields of `TrainingConfig`, and return the pooled out-of-sample scores."""
    spec = head_named(head)
    task = TrainingTask.of(spec, outcome, head_configs(spec, settings, {}), seed)
    return pooled(fit_splits(task, MemoryBags.of(arrays), dict(enumerate(splits, 1))), splits, len(outcome))
