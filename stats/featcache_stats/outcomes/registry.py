"""The kinds of outcome, and the one place that chooses among them."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featcache_stats.clinical.patients import MAX_LEVELS, PatientTable, merged
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, UsageError, examples
from featcache_stats.levels import sorted_levels
from featcache_stats.options import OutcomeOptions
from featcache_stats.outcomes.base import Outcome, numbered, stated
from featcache_stats.outcomes.binary import Binary, read_binary
from featcache_stats.outcomes.classes import Classes
from featcache_stats.outcomes.competing_risks import CompetingRisks
from featcache_stats.outcomes.multiclass import Multiclass, class_columns
from featcache_stats.outcomes.numeric import Numeric, read_numeric
from featcache_stats.outcomes.statuses import read_statuses
from featcache_stats.outcomes.survival import Survival, read_survival

KINDS: dict[str, type[Outcome]] = {"survival": Survival, "binary": Binary, "multiclass": Multiclass, "numeric": Numeric}


def read_outcomes(table: PatientTable, options: OutcomeOptions) -> list[Outcome]:
    """The outcome that `options` names, or one for each of several labels."""
    own = OutcomeOptions(**{field.name: getattr(options, field.name) for field in fields(OutcomeOptions)})
    if own.event:
        return [_read_times(table, own, own.event)]
    if own.target:
        return [read_numeric(table, own)]
    if own.label:
        return [_read_classes(table, replace(own, label=(label,)), label) for label in dict.fromkeys(own.label)]
    raise UsageError("give an outcome: --time with --event, or --label, or --target")


def classes_of(labels: ArrayLike) -> Classes:
    """The outcome of patients who come as an array of labels. As in scikit-learn, the classes are sorted."""
    classes, codes = np.unique(np.asarray(labels), return_inverse=True)
    if codes.ndim != 1 or len(classes) < 2:
        raise DataError("each patient needs one label, and there must be two or more classes")
    kind = Binary if len(classes) == 2 else Multiclass
    return kind("label", numbered(len(codes)), codes, OutcomeOptions(label=("label",)), {}, tuple(map(str, classes)))


def score_columns(scores: Floats, classes: Sequence[str]) -> dict[str, Any]:
    """Name the columns of a table for (n,) scores, or for (n, classes) probabilities."""
    return {"score": scores} if scores.ndim == 1 else class_columns(scores, classes)


def _read_times(table: PatientTable, options: OutcomeOptions, column: str) -> Survival:
    status = stated(table, column, table.categories(column))
    events, competitors = read_statuses(table, options, sorted_levels(status))
    competing = status.isin(competitors)
    return CompetingRisks.of(read_survival(table, options, status.isin(events), competing), competing, competitors)


def _read_classes(table: PatientTable, options: OutcomeOptions, column: str) -> Classes:
    table.variable(column)  # refuses a stray word among numeric codes
    labels = stated(table, column, table.categories(column))
    levels = sorted_levels(labels)
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise DataError(
            f"{table.describe(column)} holds {examples(levels)}; a label needs 2 to {MAX_LEVELS} classes"
            + ("" if len(levels) < 2 else " (for a number, use --target)")
        )
    excluded = merged(table.excluded, table.lacking(column, table.patients.difference(labels.index)))
    binary = read_binary(table, options, labels, levels, excluded)
    if binary is not None:
        return binary
    codes = labels.map(levels.index).to_numpy(np.int64)
    return Multiclass(column, labels.index, codes, options, excluded, tuple(levels))
