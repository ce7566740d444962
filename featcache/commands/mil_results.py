"""What the results of fit-mil and predict share."""

from dataclasses import dataclass

from featcache_stats.common.errors import counted, examples
from featcache_stats.common.results import Result


@dataclass(frozen=True, kw_only=True)
class CohortResult(Result):
    """A result that says what was left out of the bags."""

    excluded_patients: dict[str, list[str]]  # by the reason
    excluded_slides: dict[str, list[str]]
    removed_patches: dict[str, int]  # by the rule

    def _exclusion_lines(self) -> list[str]:
        lines = [
            f"  Left out {counted(len(ids), noun)}, {reason}: {examples(ids, 3)}"
            for noun, reasons in (("patient", self.excluded_patients), ("slide", self.excluded_slides))
            for reason, ids in reasons.items()
        ]
        removed = self.removed_patches.items()
        return lines + [f"  Left out {counted(count, 'patch')}, {rule}" for rule, count in removed if count]
