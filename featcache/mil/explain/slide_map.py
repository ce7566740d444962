"""Slides as points in a plane, and how well their features tell where they came from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from featcache.mil.explain.components import principal_components
from featcache_stats.common.arrays import Floats

COMPONENTS = 64
FEWEST_FOR_TSNE = 50
FOLDS = 5  # and the fewest patients of a site that is judged


@dataclass(frozen=True, kw_only=True)
class SiteSignal:
    """How well a logistic regression on a patient's mean features names their site, out of sample."""

    sites: int
    patients: int
    balanced_accuracy: float  # the mean over the sites of the share named correctly; by chance, 1 / sites
    auc: float  # the mean over the sites, each against the others


def lay_out_slides(means: Floats, *, seed: int) -> tuple[Floats, str]:
    """Return (slides, 2) positions for the slides' mean features, and the name of the method."""
    points = principal_components(means, COMPONENTS, seed=seed)
    if len(np.unique(points, axis=0)) < FEWEST_FOR_TSNE or points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 1)])[:, :2].astype(float), "the first two principal components"
    perplexity = min(30, len(points) / 5)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(points).astype(float), "t-SNE"


def site_signal(means: pd.DataFrame, sites: pd.Series, *, seed: int) -> SiteSignal | None:
    """Take a row of `means` a patient, so that none is in two folds. Return None unless two sites are large enough."""
    known = sites.reindex(means.index).dropna()
    judged = known[known.map(known.value_counts()) >= FOLDS]
    codes, names = pd.factorize(judged, sort=True)
    if len(names) < 2:
        return None
    points = principal_components(means.loc[judged.index].to_numpy(), COMPONENTS, seed=seed)
    model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=2000)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    probabilities = cross_val_predict(model, points, codes, cv=folds, method="predict_proba")
    return SiteSignal(
        sites=len(names),
        patients=len(judged),
        balanced_accuracy=float(balanced_accuracy_score(codes, probabilities.argmax(1))),
        auc=float(np.mean([roc_auc_score(codes == code, own) for code, own in enumerate(probabilities.T)])),
    )
