"""The terms of models and the rows of tables as a reader meets them, in the user's own words."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from featcache_stats.clinical.patients import FAILS_RULE
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.describe import MEDIAN, MISSING
from featcache_stats.models.terms import is_numeric


def capitalised(text: str) -> str:
    """Start with a capital, unless the first word is spelt in a way of its own, as "pT" and "p53" are."""
    first = re.split("[ ,:]", text)[0].replace("-", "")
    return text[0].upper() + text[1:] if first.isascii() and first.isalpha() and first.islower() else text


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def term_label(cohort: Cohort, line: Mapping[str, Any]) -> str:
    """Name a line of the table of coefficients with its contrast, as in "grade: G3 vs G2" or "age, per unit"."""
    labels = cohort.labels
    term = line["term"]
    name = labels.column(term)
    values = cohort.variables.get(term)
    if line["per"].startswith("against "):
        assert values is not None
        level = max((level for level in values.dropna().unique() if line["level"].startswith(level)), key=len)
        reference = labels.level(term, line["per"].removeprefix("against "))
        return f"{name}: {labels.level(term, level)} vs {reference}{line['level'].removeprefix(level)}"
    contrast = f" ({line['level']})" if line["level"] else ""
    codes = sorted(values.dropna().unique()) if values is not None and is_numeric(values) else []
    if line["per"] == "unit" and len(codes) == 2 and codes[1] - codes[0] == 1:
        lower, higher = (labels.level(term, f"{code:g}") for code in codes)
        return f"{name}: {higher} vs {lower}{contrast}"
    return f"{name}, per {line['per'].replace('standard deviation', 'SD')}{contrast}"


def score_title(cohort: Cohort) -> str:
    """Name the score where it stands alone, since a run is often named after its outcome."""
    return cohort.score_phrase.removeprefix("the ")


def variable_label(cohort: Cohort, variable: str, *, is_last: bool) -> str:
    """Name a variable of the table of the cohort, where the score comes last and may share the outcome's name."""
    if variable == cohort.outcome.name and not is_last:
        return cohort.labels.outcome(variable)
    return score_title(cohort) if variable == cohort.score.name else cohort.labels.column(variable)


def level_label(cohort: Cohort, variable: str, level: str) -> str:
    """Name a line of the table of the cohort."""
    return level if level in (MEDIAN, MISSING) else cohort.labels.level(variable, level)


def group_label(cohort: Cohort, group: str) -> str:
    """Name a column of the table of the cohort."""
    name = cohort.outcome.name
    if not group.startswith(f"{name} = "):
        return group
    return f"{cohort.labels.outcome(name)} = {cohort.labels.outcome_level(group.removeprefix(f'{name} = '))}"


def reason_label(cohort: Cohort, reason: str) -> str:
    """Say why patients were left out."""
    if column := re.fullmatch(r'no value for "(.*)"', reason):
        return f"no value for {cohort.labels.column(column[1])}"
    return re.sub(f"^{FAILS_RULE}", "did not meet ", reason)
