"""Measures that average over patients."""

import numpy as np

from featcache_stats.common.arrays import Flags, Floats, Ints


def ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below != 0)


def mean(values: Floats, weights: Floats) -> Floats:
    return ratio((weights * values).sum(axis=-1), weights.sum(axis=-1))


def r_squared(target: Floats, predicted: Floats, weights: Floats, strata: Ints | None = None) -> Floats:
    """The share of the variance that is predicted. With `strata`, only differences within a stratum count."""
    errors = target - predicted
    if strata is None:
        deviations = target - mean(target, weights)[..., None]
    else:
        deviations = _centred(target, weights, strata)
        errors = _centred(errors, weights, strata)
    spread = mean(deviations**2, weights)
    return 1 - ratio(mean(errors**2, weights), np.where(spread > 1e-12 * target.var(), spread, 0))


def _centred(values: Floats, weights: Floats, strata: Ints) -> Floats:
    members = np.equal.outer(strata, np.arange(strata.max() + 1)).astype(float)
    return values - np.nan_to_num(ratio((weights * values) @ members, weights @ members))[..., strata]


def class_metrics(label: Ints, called: Ints, classes: int, weights: Floats) -> dict[str, Floats]:
    """Unweighted average recall, macro F1 and accuracy of the classes `called`."""

    def totals(of: Ints, among: Flags | bool = True) -> Floats:
        return np.stack([weights[:, (of == index) & among].sum(axis=1) for index in range(classes)], axis=1)

    right = totals(label, label == called)
    actual = totals(label)
    return {
        "uar": ratio(right, actual).mean(axis=1),
        "f1": ratio(2 * right, actual + totals(called)).mean(axis=1),
        "accuracy": ratio(right.sum(axis=1), actual.sum(axis=1)),
    }
