"""Morphologies: patches clustered across patients, by k-means."""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from featcache.mil.explain.components import principal_components
from featcache.mil.explain.patch_sample import PatchSample

COMPONENTS = 32
FITTED_PATCHES = 30_000
PRESENT = 0.01  # the share of a patient's patches from which they count as having a morphology


def cluster_patches(sample: PatchSample, count: int, *, seed: int) -> pd.DataFrame:
    """Give each patch its `morphology`, numbered from 1 for the commonest, and its `distance` from that one's centre.

    Every patient weighs the same. There are fewer than `count` morphologies where there are fewer distinct patches.
    """
    points = principal_components(sample.features, COMPONENTS, seed=seed)
    weights = sample.patches["weight"].to_numpy()
    fitted = np.random.default_rng(seed).permutation(np.flatnonzero(weights))[:FITTED_PATCHES]
    distinct = len(np.unique(points[fitted].round(3), axis=0))
    model = KMeans(min(count, distinct), n_init=3, random_state=seed).fit(points[fitted], sample_weight=weights[fitted])
    distances = model.transform(points)
    nearest = distances.argmin(1)
    ranks = np.argsort(-np.bincount(nearest, weights), kind="stable").argsort()
    return pd.DataFrame({"morphology": ranks[nearest] + 1, "distance": distances.min(1)})


def patient_shares(patches: pd.DataFrame) -> pd.DataFrame:
    """Return a row a patient, which sums to 1, and a column a morphology."""
    return patches.groupby(["patient", "morphology"])["weight"].sum().unstack(fill_value=0.0)


def summarise(patches: pd.DataFrame, scores: pd.DataFrame, sites: pd.Series) -> pd.DataFrame:
    """Return a row a morphology, with the weighted mean of each of the patches' `scores` that is not missing."""
    shares = patient_shares(patches)
    table = pd.DataFrame(
        {
            "share": shares.mean(),
            "patients": (shares >= PRESENT).sum(),
            "largest_patient_share": shares.max() / shares.sum(),
        }
    )
    if sites.notna().any():
        by_site = shares.groupby(sites).sum()
        table["largest_site"] = by_site.idxmax()
        table["largest_site_share"] = by_site.max() / shares.sum()
    for name, values in scores.items():
        weights = patches["weight"].where(values.notna())
        sums = pd.DataFrame({"weighted": weights * values, "weights": weights}).groupby(patches["morphology"]).sum()
        table[name] = sums["weighted"] / sums["weights"]
    return table
