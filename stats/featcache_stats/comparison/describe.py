"""Tables that describe the patients: who was left out, and who was analysed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.digits import like, short
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.levels import sorted_levels
from featcache_stats.models.terms import is_numeric
from featcache_stats.outcomes.time_axis import TimeAxis

EVERY_ROW = "all"
MEDIAN = "median (quartiles)"
MISSING = "missing"


def exclusions(cohort: Cohort, rows: Sequence[NestedModels]) -> pd.DataFrame:
    """A line for each patient who is left out of all rows, or of one."""
    lines = [(patient, reason, EVERY_ROW) for reason, gone in cohort.outcome.excluded.items() for patient in gone]
    for row in rows:
        missing = cohort.variables[list(row.names)].drop(row.outcome.patients).isna()
        for patient, lacks in missing[missing.any(axis=1)].iterrows():
            lines.append((str(patient), f'no value for "{lacks.idxmax()}"', row.label))
    return pd.DataFrame(lines, columns=["patient_id", "reason", "covariates"])


def characteristics(cohort: Cohort, axis: TimeAxis) -> pd.DataFrame:
    """The cohort table: medians with quartiles, and counts with percentages, for all patients and by outcome."""
    outcome = cohort.outcome
    unit = f", {axis.unit}" if axis.unit else ""
    own = {name + unit: pd.Series(values, outcome.patients) for name, values in outcome.quantities().items()}
    groups = {"All": np.ones(len(outcome), bool), **outcome.groups()}
    lines = [["patients", "", *(f"{members.sum():,}" for members in groups.values())]]
    for name, values in [*cohort.variables.items(), *own.items(), *cohort.score.columns(outcome).items()]:
        lines += [[name, *cells] for cells in _summaries(values, [values[members] for members in groups.values()])]
    return pd.DataFrame(lines, columns=["variable", "level", *groups])


def largest_site(cohort: Cohort) -> tuple[str, int] | None:
    """The site with the most events, and their number."""
    with_event = cohort.outcome.groups().get("Event")
    if cohort.sites is None or with_event is None:
        return None
    return Counter(cohort.sites[with_event]).most_common(1)[0]


def _summaries(values: pd.Series, parts: Sequence[pd.Series]) -> Iterator[list[str]]:
    def share(count: int, part: pd.Series) -> str:
        return f"{count:,} ({count / max(part.count(), 1):.0%})"

    def quartiles(part: pd.Series) -> str:
        if not part.count():
            return "–"
        found = part.quantile([0.5, 0.25, 0.75])
        is_centred = values.min() < 0 < values.max()  # so a median near 0 needs no more decimals than its quartiles
        return "{} ({} to {})".format(*(like(value, values.std()) if is_centred else short(value) for value in found))

    if is_numeric(values) and values.nunique() > 3:
        yield [MEDIAN, *map(quartiles, parts)]
    else:
        levels: list[Any] = sorted(values.dropna().unique()) if is_numeric(values) else sorted_levels(values)
        for level in levels:
            label = short(level) if is_numeric(values) else level
            yield [label, *(share((part == level).sum(), part) for part in parts)]
    if values.isna().any():
        yield [MISSING, *(f"{part.isna().sum():,}" for part in parts)]
