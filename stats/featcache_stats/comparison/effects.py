"""The score's effect in subgroups and in risk groups, and the smallest effect that could have been detected."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from featcache_stats.analyses.power import POWER, smallest_detectable
from featcache_stats.analyses.risk_groups import hazard_ratios, survival_at
from featcache_stats.analyses.subgroups import NO_VALUE, subgroup_table
from featcache_stats.clinical.cells import name_key
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.errors import UsageError, counted
from featcache_stats.common.pages import p_text
from featcache_stats.comparison.charts import Chart, ForestChart
from featcache_stats.comparison.digits import estimate
from featcache_stats.comparison.measures import Evaluator
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.risk_groups import groupings
from featcache_stats.comparison.wording import capitalised
from featcache_stats.outcomes.time_axis import TimeAxis
from featcache_stats.resampling import Interval


def subgroups(
    row: NestedModels, table: PatientTable, names: Sequence[str], evaluator: Evaluator, notes: Notes
) -> pd.DataFrame:
    """The row's result in each level of each of the columns `names`."""
    outcome = row.outcome
    score = row.cohort.score
    coding = outcome.options
    of_outcome = set(map(name_key, filter(None, (coding.time, coding.event, coding.follow_up, coding.target))))
    parts = []
    for name in {name_key(name): name for name in names}.values():
        if name_key(name) in of_outcome | set(map(name_key, coding.label)):
            raise UsageError(f'"{name}" is part of the outcome, so it cannot be a --subgroup too')
        part = subgroup_table(
            outcome,
            row.covariates,
            row.score,
            table.only(outcome.patients).categories(name)[outcome.patients],
            ranking=score.of(outcome) if score.rule.directed else None,
            widening=score.rule.widening,
            draws=evaluator.draws,
            seed=evaluator.seed,
        )
        for line in part[part.note != ""].itertuples():
            reason = f"{counted(line.n, 'patient')} are left out" if line.level == NO_VALUE else line.note
            notes.add(f'The subgroup {line.level} of "{name}" has no result: {reason}.')
        parts.append(part)
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def subgroup_forests(row: NestedModels, table: pd.DataFrame) -> Iterator[Chart]:
    is_ratio = bool(row.family.ratio_name)
    for column, part in table.dropna(subset="effect").groupby("column", sort=False) if len(table) else ():
        interaction = p_text(part.interaction_p.iloc[0], "p")
        labels = row.cohort.labels
        lines = part.to_dict("records")
        yield ForestChart(
            f"subgroups {column}",
            f"The score’s effect by {labels.column(str(column))}, with 95% intervals. Interaction: {interaction}.",
            f"{capitalised(row.cohort.score_label)} by {labels.column(str(column))}",
            effect_name(row).capitalize(),
            [labels.level(str(column), line["level"]) for line in lines],
            [Interval(*values) for values in part[["effect", "effect_low", "effect_high"]].to_numpy()],
            {
                "Patients": [f"{line['n']:,}" for line in lines],
                "Estimate [95% CI]": [estimate(line, "effect", 2) for line in lines],
            },
            null=float(is_ratio),
            logarithmic=is_ratio,
        )


def effect_name(row: NestedModels) -> str:
    unit = "standard deviation of the score" + "’s log odds" * row.cohort.score.log_odds
    return f"{row.family.ratio_name or 'slope'} per {unit if row.score.ndim == 1 else 'unit of log probability'}"


def risk_group_tables(row: NestedModels, axis: TimeAxis) -> dict[str, pd.DataFrame]:
    """`hazard_ratios` and `survival` for the groups of the curves. The tested score's are also adjusted as in `row`."""
    cohort = row.cohort
    if cohort.outcome.follow_up is None:
        return {}
    ratios = []
    survival = []
    for grouping in groupings(cohort):
        outcome = cohort.outcome.among(grouping.groups.index)
        is_tested = grouping.variable == cohort.score.name
        score = cohort.score if is_tested else cohort.score_named(grouping.variable)
        widening = score.rule.widening if score else 1
        models = {"none": hazard_ratios(outcome, grouping.groups, widening=widening)}
        if is_tested and row.names:
            groups = grouping.groups[row.outcome.patients]
            models[row.label] = hazard_ratios(row.outcome, groups, row.covariates, widening=widening)
        for covariates, table in models.items():
            ratios += [{"variable": grouping.variable, "covariates": covariates} | line for line in _lines(table)]
        assert outcome.follow_up is not None
        table = survival_at(outcome.follow_up, grouping.groups, axis.horizons)
        survival += [{"variable": grouping.variable} | line for line in _lines(table)]
    return {"hazard_ratios": pd.DataFrame(ratios), "survival": pd.DataFrame(survival)}


def detectable_effects(rows: Sequence[NestedModels]) -> pd.DataFrame:
    """`coefficient` and `effect` are for a standard deviation of the score."""
    lines = []
    for row in rows:
        smallest = smallest_detectable(row.family, row.fits[1], row.score, row.cohort.score.rule)
        lines.append({"covariates": row.label, "n": len(row.outcome)} | vars(smallest))
    return pd.DataFrame(lines)


def power_sentence(row: NestedModels, table: pd.DataFrame) -> str:
    """What a result that shows nothing can rule out."""
    effect = table.effect[table.covariates == row.label].iloc[0]
    if not np.isfinite(effect):
        return ""
    return f" The smallest {effect_name(row)} that this cohort could detect with {POWER:.0%} power is {effect:.3g}."


def _lines(table: pd.DataFrame) -> list[dict[str, object]]:
    return table.to_dict("records")
