"""Combining the heads of a split, by that split's validation patients alone."""

from collections.abc import Sequence

import numpy as np

from featcache.mil.data.bags import Indices
from featcache.mil.training.models import SplitModel, weighted
from featcache.mil.training.objectives import Objective

LEAST_SHARE = 1e-9


def combined(
    models: Sequence[SplitModel], priors: Sequence[float], objective: Objective, validation: Indices
) -> SplitModel:
    """Start from the priors, and multiply a head's share by e for each standard error by which it validates better.

    Picking the best head, or fitting the shares, would follow the noise of a few patients.
    """
    merits = np.array([objective.merit(model.validation_scores, validation) for model in models])
    shares = np.asarray(priors) * np.maximum(np.exp(merits - merits.max()), LEAST_SHARE)
    shares /= shares.sum()
    return weighted(models, shares * objective.stretch(weighted(models, shares).validation_scores))
