"""Measures of a score. Each takes the patients' weights, (draws, n), and returns one value a draw, NaN if undefined."""

import numpy as np

from featcache_stats.common.arrays import Flags, Floats, Ints


def concordance(rank: Ints, risk: Floats, cases: Floats, controls: Floats, strata: Ints | None = None) -> Floats:
    """The share of pairs, within `strata` if given, in which a case that ranks before a control has more risk."""
    from featcache_stats.concordance import count_pairs  # Numba is slow to import

    parts: list[Flags | slice] = [slice(None)] if strata is None else [strata == each for each in np.unique(strata)]
    counts = [count_pairs(rank[part], risk[..., part], cases[:, part], controls[:, part]) for part in parts]
    return ratio(*np.sum(counts, axis=0))


def survival_rank(time: Floats, event: Flags) -> Ints:
    """Count the event times that each patient outlived. One censored at the time of an event outlived it."""
    times = np.unique(time[event])
    return np.searchsorted(times, time, side="right") - event


def c_index(time: Floats, event: Flags, risk: Floats, weights: Floats, strata: Ints | None = None) -> Floats:
    """Harrell's C-index."""
    return concordance(survival_rank(time, event), risk, weights * event, weights, strata)


def auc(positive: Flags, score: Floats, weights: Floats) -> Floats:
    """The area under the ROC curve."""
    return concordance((~positive).astype(np.int64), score, weights * positive, weights)


def macro_auc(label: Ints, scores: Floats, weights: Floats) -> Floats:
    """The mean AUC of each class against the rest, for `scores` whose last axis is the class."""
    return np.mean([auc(label == each, scores[..., each], weights) for each in range(scores.shape[-1])], axis=0)


def ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below != 0)


def mean(values: Floats, weights: Floats) -> Floats:
    return ratio((weights * values).sum(axis=-1), weights.sum(axis=-1))


def r_squared(target: Floats, predicted: Floats, weights: Floats) -> Floats:
    spread = mean((target - mean(target, weights)[:, None]) ** 2, weights)
    return 1 - ratio(mean((target - predicted) ** 2, weights), np.where(spread > 1e-12 * target.var(), spread, 0))


def class_metrics(label: Ints, called: Ints, classes: int, weights: Floats) -> dict[str, Floats]:
    """Unweighted average recall, macro F1 and accuracy of the classes `called`."""

    def totals(of: Ints, among: Flags | bool = True) -> Floats:
        return np.stack([weights[:, (of == each) & among].sum(axis=1) for each in range(classes)], axis=1)

    right, actual = totals(label, label == called), totals(label)
    return {
        "uar": ratio(right, actual).mean(axis=1),
        "f1": ratio(2 * right, actual + totals(called)).mean(axis=1),
        "accuracy": ratio(right.sum(axis=1), actual.sum(axis=1)),
    }
