"""Choosing between the models of GDMIL's two rounds, on a split's validation patients."""

import logging

import numpy as np

from featcache.mil.data.bags import Indices
from featcache.mil.training.models import SplitModel
from featcache_stats.common.arrays import Floats

log = logging.getLogger(__name__)


def better_round(first: SplitModel, retrained: SplitModel, labels: Indices) -> SplitModel:
    """Apply the one-standard-error rule: the first model stays unless the other is clearly better for these `labels`.

    Whole patients decide, since the loss of single patches can fall while the head's features get worse.
    """
    gains = _log_losses(first.validation_scores, labels) - _log_losses(retrained.validation_scores, labels)
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
    better = retrained.curve.best_loss < first.curve.best_loss and gains.mean() > standard_error
    log.info(
        "Split %d: retraining changes the validation loss by %+.2g (standard error %.2g), so the %s encoder is kept",
        first.number, -gains.mean(), standard_error, "retrained" if better else "first",
    )  # fmt: skip
    return retrained if better else first


def _log_losses(scores: Floats, labels: Indices) -> Floats:
    probabilities = np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores
    return -np.log(probabilities[np.arange(len(labels)), labels].clip(min=np.finfo(float).eps))
