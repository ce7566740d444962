"""The findings of a study's comparisons, adjusted for their number."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.study.steps import Compare, Fit
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    from featcache_stats.models import added_value
else:
    added_value = deferred("featcache_stats.models.added_value")


def _row(comparison: Compare, folder: Path) -> dict[str, Any]:
    under_test = [*comparison.scores.values()][-1]
    return {
        "comparison": comparison.name,
        "cohort": comparison.external or "",
        "outcome": comparison.outcome,
        "run": under_test.name if isinstance(under_test, Fit) else None,
        "link": (comparison.output.relative_to(folder) / "report.html").as_posix(),
        **comparison.stamp.facts,
    }


def findings(comparisons: Sequence[Compare], folder: Path) -> list[dict[str, Any]]:
    """Give each comparison's finding, with a link from `folder` to its report."""
    return [_row(comparison, folder) for comparison in comparisons]


def with_holm(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add `p_holm` and `tests`. A cohort's comparisons are one family, whatever their outcomes, runs and sections."""
    adjusted = []
    for cohort in dict.fromkeys(row["cohort"] for row in rows):
        family = [row for row in rows if row["cohort"] == cohort]
        p_values = added_value.holm([row["p"] for row in family])
        adjusted += [row | {"p_holm": p, "tests": len(family)} for row, p in zip(family, p_values, strict=True)]
    return adjusted
