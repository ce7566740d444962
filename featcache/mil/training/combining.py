"""Combining the heads of a split, by that split's validation patients alone."""

from collections.abc import Sequence

import numpy as np

from featcache.mil.data.bags import Indices
from featcache.mil.training.models import SplitModel, weighted
from featcache.mil.training.objectives import Objective

# The power on each head's likelihood. At 1 this would be Bayesian model averaging, which stakes too much on one
# head, since the same few patients have already chosen each head's epoch.
TEMPERING = 0.5
LEAST_SHARE = 1e-9


def combined(
    models: Sequence[SplitModel], priors: Sequence[float], objective: Objective, validation: Indices
) -> SplitModel:
    """Give each head a share in proportion to its prior and to its tempered likelihood of the validation patients."""
    losses = np.array([model.curve.best_loss for model in models])
    evidence = TEMPERING * objective.log_likelihoods(losses, validation)
    shares = np.asarray(priors) * np.maximum(np.exp(evidence - evidence.max()), LEAST_SHARE)
    shares /= shares.sum()
    return weighted(models, shares * objective.stretch(weighted(models, shares).validation_scores))
