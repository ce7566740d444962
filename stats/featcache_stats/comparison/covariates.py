"""Reading the covariate sets that the user typed, and the variables that they name."""

import re
from collections.abc import Sequence

import pandas as pd

from featcache_stats.clinical.cells import name_key
from featcache_stats.clinical.patients import MAX_LEVELS, PatientTable
from featcache_stats.common.errors import DataError, UsageError, examples, suggestion
from featcache_stats.models.terms import is_numeric
from featcache_stats.outcomes import Outcome
from featcache_stats.scores import Scores

MAX_CATEGORIES = 100  # of a covariate that is declared categorical


def set_label(names: Sequence[str]) -> str:
    return "+".join(names) or "none"


def read_sets(typed: Sequence[str], table: PatientTable, score_names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """The distinct sets among the user's "a+b", after the empty one. A variable has one spelling in all of them."""
    score_keys = set(map(name_key, score_names))
    spelling: dict[str, str] = {}
    sets: dict[frozenset[str], tuple[str, ...]] = {frozenset(): ()}
    for text in typed:
        pieces = [] if text.strip() == "none" else text.split("+")
        names = []
        while pieces:  # the longest known name first, since a column may be called "CD8+ cells"
            heads = ["+".join(pieces[:length]).strip() for length in range(len(pieces), 0, -1)]
            name = next((head for head in heads if name_key(head) in score_keys or table.has(head)), heads[-1])
            if not name or (re.search("[,*]", name) and not table.has(name)):
                raise UsageError(f'--covariates "{text}": join the names of columns with +, as in age+idh')
            names.append(spelling.setdefault(name_key(name), name))
            pieces = pieces[name.count("+") + 1 :]
        sets.setdefault(frozenset(names), tuple(dict.fromkeys(names)))
    return tuple(sets.values())


def read_covariate(name: str, table: PatientTable, given: Sequence[Scores], outcome: Outcome) -> pd.Series:
    """A score other than the last, or else a column."""
    key = name_key(name)
    tested = given[-1]
    own = outcome.options
    score = next((scores for scores in given[:-1] if name_key(scores.name) == key), None)
    if score is not None:
        if table.has(name) and name_key(score.column) != key:
            raise UsageError(
                f'"{name}" is both a column and a score; rename the score, as in --scores {name}_score=...'
            )
        return score.single().reindex(outcome.patients)
    if key == name_key(tested.name) and (not table.has(name) or key == name_key(tested.column)):
        raise UsageError(f'"{name}" is the score under test (the last --scores), so it cannot be a covariate too')
    if key in {name_key(part) for part in (own.time, own.event, own.follow_up, own.target, *own.label) if part}:
        raise UsageError(f'"{name}" is part of the outcome, so it cannot be a covariate too')
    if not table.has(name) and (hint := suggestion(name, [scores.name for scores in given[:-1]])):
        raise DataError(f'--covariates: there is no column or score "{name}"{hint}')
    values = table.variable(name)
    if values.isna().all():
        raise DataError(f"{table.describe(name)} has no value for any of the {len(values):,} patients with a score")
    limit = MAX_CATEGORIES if table.is_categorical(name) else MAX_LEVELS
    if not is_numeric(values) and values.nunique() > limit:
        texts = values.dropna().unique()
        raise DataError(
            f"{table.describe(name)} holds {len(texts)} different texts ({examples(texts, 3)}); write numbers "
            f"without words, or merge the categories into {MAX_LEVELS} ({MAX_CATEGORIES} with --categorical)"
        )
    return values
