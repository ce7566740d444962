"""The patients of one cohort, or of a development cohort beside an external one: Table 1 and the flow diagram."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from featcache_stats.clinical.cells import category_key, name_key
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.errors import DataError, counted
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.charts import FlowChart, FlowStep
from featcache_stats.comparison.cohort import Cohort
from featcache_stats.comparison.describe import EVERY_ROW, MEDIAN, MISSING
from featcache_stats.comparison.manuscript.document import Grid
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.wording import capitalised, group_label, level_label, reason_label, variable_label

log = logging.getLogger(__name__)

MOST_GROUPS = 3  # beside "All"; more would not fit the page
MOST_REASONS = 10
Summaries = dict[str, tuple[str, dict[str, tuple[str, list[str]]]]]  # a name and its levels' cells, by their keys


@dataclass(frozen=True, eq=False)
class Described:
    """A cohort as its comparison's tables `cohort` and `exclusions` give it."""

    name: str
    table: pd.DataFrame
    exclusions: pd.DataFrame

    @property
    def sizes(self) -> dict[str, int]:
        """The number of patients in "All", and then in each group of the outcome."""
        return {str(group): int(text.replace(",", "")) for group, text in self.table.iloc[0, 2:].items()}


def described(comparison: Comparison, reference: Path | None) -> list[Described]:
    """The development cohort comes first, if there is one and its folder still has its tables."""
    own = comparison.tables["cohort"], comparison.tables["exclusions"]
    if reference is None:
        return [Described("", *own)]
    paths = [reference / "tables" / name for name in ("cohort.csv", "exclusions.csv")]
    try:
        table = _cells(paths[0])
        has_rows = len(paths[1].read_bytes().splitlines()) > 1
        development = Described("Development", table, _cells(paths[1]) if has_rows else own[1][:0])
        if list(table.columns[:3]) == ["variable", "level", "All"] and development.sizes:
            return [development, Described(comparison.cohort.kind.capitalize(), *own)]
    except (DataError, FileNotFoundError, ValueError):
        pass
    log.warning("%s lacks its tables, so Table 1 and the flow diagram show only the external cohort", reference)
    return [Described(comparison.cohort.kind.capitalize(), *own)]


def _cells(path: Path) -> pd.DataFrame:
    table = read_table(path)
    return pd.DataFrame({name: table.text(name) for name in table.cells.columns})


def characteristics(cohorts: Sequence[Described], cohort: Cohort) -> Grid:
    if len(cohorts) == 1:
        sizes = cohorts[0].sizes
        groups = list(sizes) if len(sizes) <= MOST_GROUPS + 1 else ["All"]
        header = [f"{group_label(cohort, group)} (n = {sizes[group]:,})" for group in groups]
    else:
        groups = ["All"]
        header = [f"{part.name} (n = {part.sizes['All']:,})" for part in cohorts]
    summaries = [_summaries(part, cohort, groups, with_outcome=len(groups) == 1) for part in cohorts]
    note = "Numbers are median (quartiles) or n (%), among the patients who have a value."
    return Grid("Characteristics of the patients", ["Characteristic", *header], list(_rows(summaries)), note)


def _summaries(part: Described, cohort: Cohort, groups: Sequence[str], *, with_outcome: bool) -> Summaries:
    """The score comes last in each cohort's table, under a name that may differ between them."""
    found = Summaries()
    lines = part.table[1:].to_dict("records")
    is_one_column = not cohort.outcome.score_classes
    if with_outcome and len(sizes := part.sizes) > 1:
        total = sizes.pop("All")
        classes = {group.partition(" = ")[2] or group: size for group, size in sizes.items()}
        levels = {
            category_key(name): (cohort.labels.outcome_level(name), [f"{size:,} ({size / total:.0%})"])
            for name, size in classes.items()
        }
        found["(outcome)"] = (
            "Status" if cohort.outcome.follow_up else cohort.labels.outcome(cohort.outcome.name),
            levels,
        )
    for line in lines:
        is_last = line is lines[-1]
        is_score = is_one_column and line["variable"] == lines[-1]["variable"] and (is_last or line["level"] != MEDIAN)
        variable = cohort.score.name if is_score else line["variable"]
        label = variable_label(cohort, variable, is_last=is_last)
        levels = found.setdefault("(score)" if is_score else name_key(variable), (label, {}))[1]
        cells = [line[group] for group in groups]
        levels[category_key(line["level"])] = level_label(cohort, variable, line["level"]), cells
    return found


def _rows(summaries: Sequence[Summaries]) -> Iterator[list[str]]:
    width = max(len(cells) for part in summaries for _, levels in part.values() for _, cells in levels.values())
    for key, name in {key: name for part in summaries for key, (name, _) in part.items()}.items():
        parts = [part[key][1] if key in part else None for part in summaries]
        levels = {level: label for part in parts for level, (label, _) in (part or {}).items()}
        if MEDIAN not in levels:
            yield [capitalised(name), *[""] * (width * len(parts))]
        for level in sorted(levels, key=lambda level: (level != MEDIAN, level == MISSING)):
            cells = [cell for part in parts for cell in _cells_of(part, level)]
            yield [capitalised(name) if level == MEDIAN else f" {levels[level]}", *cells]


def _cells_of(levels: dict[str, tuple[str, list[str]]] | None, level: str) -> list[str]:
    if levels is not None and level in levels:
        return levels[level][1]
    if levels is not None and level == MISSING:
        return ["0"]
    return ["–" if levels is None or MEDIAN in (level, *levels) else "0 (0%)"]


def flow_chart(cohorts: Sequence[Described], main: NestedModels) -> FlowChart:
    caption = "The flow of patients, with the reasons for leaving them out."
    return FlowChart("flow diagram", caption, "", [list(_steps(part, main)) for part in cohorts])


def _steps(part: Described, main: NestedModels) -> Iterator[FlowStep]:
    cohort = main.cohort
    sizes = part.sizes
    analysed = sizes.pop("All")
    gone = part.exclusions[part.exclusions.covariates == EVERY_ROW]
    if len(gone):
        listed = f"{counted(analysed + len(gone), 'patient')} in the tables or the scores"
        yield FlowStep((f"{part.name} cohort", listed) if part.name else (listed,))
        yield _left_out(gone, cohort)
    heading = [f"{part.name} cohort"] if part.name and not len(gone) else []
    groups = [f"{group_label(cohort, group)}: {size:,}" for group, size in sizes.items()]
    yield FlowStep((*heading, f"{counted(analysed, 'patient')} analysed", *groups))
    if len(incomplete := part.exclusions[part.exclusions.covariates == main.label]):
        yield _left_out(incomplete, cohort)
        model = f"with {cohort.labels.joined(main.names)}"
        yield FlowStep((f"{counted(analysed - len(incomplete), 'patient')} in the primary analysis", model))


def _left_out(exclusions: pd.DataFrame, cohort: Cohort) -> FlowStep:
    counts = exclusions.groupby("reason", sort=False).size()
    lines = [
        f"{capitalised(reason_label(cohort, str(reason)))}: {count:,}"
        for reason, count in counts[:MOST_REASONS].items()
    ]
    if others := counts[MOST_REASONS:].sum():
        lines.append(f"Other reasons: {others:,}")
    return FlowStep((f"{len(exclusions):,} left out", *lines), is_exclusion=True)
