"""The rules of --where: how they are written, and which rows meet them."""

import operator
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import pandas as pd

from featcache_stats.clinical.cells import number
from featcache_stats.clinical.rows import PatientRows
from featcache_stats.common.errors import UsageError

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SYNONYMS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_OPERATOR = re.compile(r"!=|<>|[<>=]=?|[≠≤≥]")


@dataclass(frozen=True)
class WhereRule:
    text: str
    column: str
    operator: str
    operand: str

    @property
    def compares(self) -> bool:
        return self.operator in _COMPARISONS

    @property
    def negated(self) -> bool:
        return self.operator == "!="

    @property
    def bound(self) -> float:
        """The number that a comparison is with."""
        readings = {number(self.operand, mark) for mark in ".,"} - {None}
        if len(readings) == 2 and "," in self.operand:
            raise UsageError(f'--where "{self.text}": write the number with a decimal point and no other separator')
        value = number(self.operand, "." if number(self.operand, ".") is not None else ",")
        if value is None:
            raise UsageError(f'--where "{self.text}": {self.operator} needs a number; for categories, write COL=A,B')
        return value


@dataclass(frozen=True, eq=False)
class RowMatches:
    """For each row of a table, whether its slide or patient has a value, and whether the row is kept."""

    known: pd.Series
    kept: pd.Series


def parse_rule(text: str, is_column: Callable[[str], bool]) -> WhereRule:
    """Read a rule. A column's name may hold an operator itself, as in "age>60=yes"."""
    readings = []
    for sign in _OPERATOR.finditer(text):
        if column := text[: sign.start()].strip():
            readings.append(WhereRule(text, column, _SYNONYMS.get(sign[0], sign[0]), text[sign.end() :].strip()))
    if not readings:
        raise UsageError(f'--where "{text}": write COL=VALUE, COL=A,B, COL!=A or COL>=NUMBER, in quotes in a shell')
    return next((rule for rule in reversed(readings) if is_column(rule.column)), readings[0])


def match_rows(rule: WhereRule, source: PatientRows, header: str, named: Collection[str]) -> RowMatches:
    """Apply a rule whose operand names the values `named`, among which "" stands for no value.

    A rule that asks for values picks the rows that have them. One that excludes values drops every row of a slide
    or patient that has one of them in any row.
    """
    table = source.table
    subjects = source.subjects
    text = table.text(header)
    if rule.compares:
        values = table.numbers(header, advice=f'--where "{rule.text}" compares numbers, so correct it or write COL=A,B')
        stated = values.notna()
        hits = _COMPARISONS[rule.operator](values, rule.bound)
    else:
        hits = text.isin(named) & (text != "")
        stated = hits | text.index.isin(table.stated(header).index)
    known = subjects.isin(subjects[stated])
    kept = ~subjects.isin(subjects[hits]) if rule.negated else hits
    return RowMatches(known, kept.where(known, ("" in named) != rule.negated))
