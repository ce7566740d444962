"""Printing what fit-mil and predict left out."""

from featcache.commands.fit_mil import RunSummary
from featcache.commands.predict import Prediction
from featcache_stats.common.errors import counted, examples


def exclusion_lines(result: RunSummary | Prediction) -> list[str]:
    named = (("patient", result.excluded_patients), ("slide", result.excluded_slides))
    lines = [
        f"  Left out {counted(len(ids), noun)}, {reason}: {examples(ids, 3)}"
        for noun, reasons in named
        for reason, ids in reasons.items()
    ]
    return lines + [f"  Left out {counted(count, 'patch')}, {rule}" for rule, count in result.removed_patches.items()]
