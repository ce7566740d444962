"""The usual name of a survival endpoint, from the names of its columns and the words of its statuses."""

import re
from collections.abc import Iterable

from featcache_stats.clinical.patients import PatientTable
from featcache_stats.options import OutcomeOptions

OVERALL = "overall survival"
# The first that matches counts, since a death is part of most endpoints.
_NAMES = {
    "progression-free survival": r"pfs|progress\w*",
    "progression-free interval": r"pfi",
    "disease-free survival": r"dfs|disease ?free",
    "disease-free interval": r"dfi",
    "recurrence-free survival": r"rfs|recur\w*|relaps\w*",
    "metastasis-free survival": r"d?mfs|metasta\w*",
    "event-free survival": r"efs",
    "disease-specific survival": r"dss|b?css|dod|specific|of (the )?disease|with tumou?r|cancer",
    OVERALL: r"os|overall|vital|deaths?|dead|died|deceased|alive|living|mortality",
}
_NEUTRAL = (
    r"(fu)?(time|stat)|t|e|events?|status|days?|weeks?|months?|years?|follow(up)?|up|fu|last|contact|to|in|surv\w*"
    r"|censor\w*|observed|duration|outcome|indicator|yes|no|true|false|\d+"
)


def endpoint_name(table: PatientTable, options: OutcomeOptions) -> tuple[str | None, bool]:
    """Give the name, or None, and whether it is only assumed because the columns say nothing either way."""
    statuses = [options.event_value] if options.event_value else table.categories(str(options.event)).dropna().unique()
    words = _words([str(options.time), str(options.event), *statuses])
    for name, pattern in _NAMES.items():
        if re.search(rf"\b({pattern})\b", " ".join(words)):
            is_one_cause = name == OVERALL and options.censored_value is not None and "," in options.censored_value
            return None if is_one_cause else name, False
    is_neutral = all(re.fullmatch(_NEUTRAL, word) for word in words)
    return OVERALL if is_neutral else None, is_neutral


def _words(texts: Iterable[str]) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(texts)).lower())
