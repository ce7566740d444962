"""Two classes, of which one is positive."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtr

from featcache_stats import metrics
from featcache_stats.clinical.cells import name_key, pick, polarity, spellings
from featcache_stats.clinical.patients import Exclusions, PatientTable
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.errors import DataError
from featcache_stats.metrics.predictions import Horizon, Prediction
from featcache_stats.models.added_value import wald, wilson
from featcache_stats.models.logistic import ConditionalLogistic, Logistic
from featcache_stats.options import OutcomeOptions
from featcache_stats.outcomes.base import Endpoint
from featcache_stats.outcomes.classes import Classes
from featcache_stats.outcomes.time_axis import TimeAxis
from featcache_stats.resampling import Interval

log = logging.getLogger(__name__)

# Words for the absence of a finding, alone or beside the finding's name, as in "HPV negative", "IDHwt" and "HER2-".
_NEGATIVE = re.compile(
    r"(?<![a-z])(no|not|none|without|absent|normal|benign|healthy|controls?|intact|retained|undetected)(?![a-z])"
    r"|(?<![a-z])(non|un(methylated|mutated|amplified|altered|affected))|negative|neg(?![a-z])|wild[ _-]?type"
    r"|wt(?![a-z])|-\)?$|-ve$"
)


@dataclass(frozen=True, eq=False)
class Binary(Classes):
    """`classes` is (negative, positive). A score is (n,), and rises with the chance of the positive class."""

    assumed: bool = False  # neither the user nor the words say which class is positive

    kind = "binary"
    metric_name = "AUC"
    by_rank = True
    takes_threshold = True
    events_name = "positive"
    max_strata = 10_000

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.kind, self.name, self.classes[1])

    @property
    def subject(self) -> str:
        return f"{self.name} = {self.classes[1]}"

    @property
    def events(self) -> int:
        return int(self.values.sum())

    def sign_of(self, predicts: Endpoint | None) -> int | None:
        if predicts is None:
            return None if self.assumed else 1
        if predicts.kind != self.kind or name_key(predicts.name) != name_key(self.name):
            return 0
        for sign, name in zip((-1, 1), self.classes, strict=True):
            if not set(spellings(predicts.positive)).isdisjoint(spellings(name)):
                return sign
        meaning = polarity(predicts.positive)  # the same column coded another way, such as 1 for "Mutant"
        if meaning is None or self.assumed or (own := polarity(self.classes[1])) is None:
            return 0
        return 1 if meaning == own else -1

    def model(self) -> Logistic:
        plain = Logistic(self.values, self.strata_codes)
        return ConditionalLogistic(self.values, self.strata_codes) if plain.has_small_strata else plain

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.auc(self.values == 1, scores, weights, self.strata_codes)

    def call(self, scores: Floats, shares: Floats) -> Ints:
        return (scores >= shares[1]).astype(np.int64)

    def horizons(self, axis: TimeAxis) -> list[Horizon]:
        return [Horizon("", 0, self.values == 1, np.ones(len(self)))]

    def observed_risk(self, horizon: Horizon) -> Interval:
        return wilson(self.events / len(self), len(self))

    def as_prediction(
        self, scores: Floats, *, is_probability: bool, threshold: float | None = None, shares: Floats | None = None
    ) -> Prediction:
        called = None if threshold is None else (scores >= threshold).astype(np.int64)
        return Prediction(scores, scores[:, None] if is_probability else np.empty((len(self), 0)), called)

    def paired_test(self, first: Floats, second: Floats, widening: float) -> dict[str, float]:
        """DeLong's, which knows no strata."""
        if self.stratum is not None:
            return {}
        difference, error = metrics.delong(self.values == 1, first, second)
        p_value = 2 * ndtr(-abs(difference) / (widening * error)) if error else float(difference == 0)
        return wald(difference, widening * error).columns("delong") | {"delong_p": p_value}


def is_negative(level: str) -> bool:
    """Whether a class's name says that something is absent."""
    meaning = polarity(level)
    return any(map(_NEGATIVE.search, spellings(level))) if meaning is None else not meaning


def read_binary(
    table: PatientTable, options: OutcomeOptions, labels: pd.Series, levels: list[str], excluded: Exclusions
) -> Binary | None:
    """The outcome, if the user or the words set one class against the others, or there are only two."""
    (column,) = options.label
    meanings = {level: polarity(level) for level in levels}
    findings = [level for level in levels if not is_negative(level)]
    assumed = False
    if options.positive is not None:
        positive = sorted(pick(options.positive, levels, context=table.describe(column)), key=levels.index)
    elif set(meanings.values()) == {True, False}:
        positive = findings
    elif {True, False} <= set(meanings.values()) and not _is_coded(table, column):
        stray = table.locate(column, next(level for level in levels if meanings[level] is None))
        raise DataError(f"{stray} is neither positive nor negative; correct it, or give --positive or --categorical")
    elif len(levels) > 2:
        return None
    elif not findings:
        raise DataError(
            f"{table.describe(column)} holds {' and '.join(levels)}; say which is the positive class with --positive"
        )
    else:
        positive = findings[-1:]
        assumed = len(findings) == 2
        log.info('%s: "%s" is taken as positive; --positive changes that', table.describe(column), positive[0])
    negative = [level for level in levels if level not in positive]
    if not negative:
        raise DataError(f"{table.describe(column)}: --positive {options.positive} leaves no other class")
    names = (" or ".join(negative), " or ".join(positive))
    resolved = replace(options, positive=",".join(positive))
    return Binary(column, labels.index, labels.isin(positive).to_numpy(np.int64), resolved, excluded, names, assumed)


def _is_coded(table: PatientTable, column: str) -> bool:
    return table.is_categorical(column) or table.variable(column).dtype == float
