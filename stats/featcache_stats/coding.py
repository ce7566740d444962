"""Reading an outcome from the columns that code it."""

import logging
import re
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from featcache_stats.api import OutcomeOptions
from featcache_stats.clinical.cells import STATUSES, YES_NO, name_key, number, pick, polarity
from featcache_stats.clinical.patients import MAX_LEVELS, PatientTable, merged
from featcache_stats.common.errors import DataError, UsageError, examples
from featcache_stats.outcomes import Binary, Classes, Numeric, Outcome, Survival

log = logging.getLogger(__name__)


def read_outcomes(table: PatientTable, options: OutcomeOptions) -> list[Outcome]:
    """The outcome that `options` names, or one for each of several labels."""
    own = OutcomeOptions(**{each.name: getattr(options, each.name) for each in fields(OutcomeOptions)})
    if own.time and own.event:
        return [_survival(table, own, own.time, own.event)]
    if own.target:
        return [_numeric(table, own, own.target)]
    if own.label:
        return [_classes(table, replace(own, label=(label,)), label) for label in dict.fromkeys(own.label)]
    raise UsageError("give an outcome: --time with --event, or --label, or --target")


def sorted_levels(values: pd.Series) -> list[str]:
    """Categories in the order of their numbers, then of the alphabet."""
    return sorted(
        values.dropna().unique(), key=lambda each: ((value := number(each, ".")) is None, value, each.lower())
    )


def _quoted(values: list[str]) -> str:
    return " and ".join(values) if len(values) == 2 else examples(values)


def _event_values(table: PatientTable, column: str, levels: list[str], typed: str | None) -> set[str]:
    if typed is not None:
        events = pick(typed, levels, context=table.describe(column))
        if len(others := [each for each in levels if each not in events]) > 1:
            log.info("%s: %s count as censored", table.describe(column), _quoted(others))
        return events
    in_words = all(polarity(each, STATUSES) is not None for each in levels)
    key = name_key(column)
    if re.search("censor|cnsr|^cens", key) or (not in_words and re.search("alive|living|survived|survivor", key)):
        raise DataError(
            f"{table.describe(column)} holds {_quoted(levels)}, and by its name it may mark those without the event; "
            "say which is the event with --event-value"
        )
    meanings = {each: polarity(each, STATUSES | YES_NO) for each in levels}
    unclear = [each for each, meaning in meanings.items() if meaning is None]
    if unclear and {True, False} <= set(meanings.values()):
        raise DataError(f"{table.locate(column, unclear[0])} is not a known status; correct it or give --event-value")
    if unclear:
        raise DataError(f"{table.describe(column)} holds {_quoted(levels)}; say which is the event with --event-value")
    return {each for each, meaning in meanings.items() if meaning}


def _stated(table: PatientTable, column: str, values: pd.Series) -> pd.Series:
    if values.isna().all():
        raise DataError(f"{table.describe(column)} has no value for any of these {len(values):,} patients")
    return values.dropna()


def _survival(table: PatientTable, options: OutcomeOptions, time_column: str, event_column: str) -> Survival:
    status = _stated(table, event_column, table.categories(event_column))
    event = status.isin(_event_values(table, event_column, sorted_levels(status), options.event_value))
    time = table.numbers(time_column)[status.index]
    if options.follow_up:
        time = time.where(event, table.numbers(options.follow_up)[status.index])
    elif time[event].notna().any() and time[~event].isna().mean() > 0.5:
        raise DataError(
            f"{table.describe(time_column)} is empty for {time[~event].isna().sum():,} of the {(~event).sum():,} "
            "patients without the event; name the column of their times with --follow-up"
        )
    _stated(table, time_column, time)
    excluded = merged(
        table.excluded,
        table.lacking(event_column, table.patients.difference(status.index)),
        table.lacking(time_column, time.index[time.isna() & event]),
        table.lacking(options.follow_up or time_column, time.index[time.isna() & ~event]),
        {"a negative time": list(time.index[time < 0])},
    )
    usable = time >= 0
    values = np.column_stack([time[usable], event[usable]]).astype(float)
    return Survival(event_column, time.index[usable], values, options, excluded)


def _numeric(table: PatientTable, options: OutcomeOptions, column: str) -> Numeric:
    values = _stated(table, column, table.numbers(column))
    if values.nunique() == 1:
        raise DataError(f"{table.describe(column)} holds only {values.iloc[0]:g}; an outcome must vary")
    excluded = merged(table.excluded, table.lacking(column, table.patients.difference(values.index)))
    return Numeric(column, values.index, values.to_numpy(), options, excluded)


def _classes(table: PatientTable, options: OutcomeOptions, column: str) -> Classes:
    coded = table.variable(column).dtype == float  # this also refuses a stray word among numeric codes
    labels = _stated(table, column, table.categories(column))
    levels = sorted_levels(labels)
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise DataError(
            f"{table.describe(column)} holds {examples(levels)}; a label needs 2 to {MAX_LEVELS} classes"
            + ("" if len(levels) < 2 else " (for a number, use --target)")
        )
    excluded = merged(table.excluded, table.lacking(column, table.patients.difference(labels.index)))
    meanings = {each: polarity(each) for each in levels}
    assumed = False
    if options.positive is not None:
        positive = sorted(pick(options.positive, levels, context=table.describe(column)), key=levels.index)
    elif set(meanings.values()) == {True, False}:
        positive = [each for each in levels if meanings[each]]
    elif {True, False} <= set(meanings.values()) and not coded and not table.is_categorical(column):
        stray = table.locate(column, next(each for each in levels if meanings[each] is None))
        raise DataError(f"{stray} is neither positive nor negative; correct it, or give --positive or --categorical")
    elif len(levels) == 2:
        positive, assumed = levels[1:], True
        log.info('%s: "%s" is taken as positive; --positive changes that', table.describe(column), levels[1])
    else:
        values = labels.map(levels.index).to_numpy(np.int64)
        return Classes(column, labels.index, values, options, excluded, tuple(levels))
    negative = [each for each in levels if each not in positive]
    if not negative:
        raise DataError(f"{table.describe(column)}: --positive {options.positive} leaves no other class")
    names = (" or ".join(negative), " or ".join(positive))
    resolved = replace(options, positive=",".join(positive))
    return Binary(column, labels.index, labels.isin(positive).to_numpy(np.int64), resolved, excluded, names, assumed)
