"""Outcomes. One module holds all that is particular to a kind, and `registry` lists the kinds."""

from featcache_stats.outcomes.base import Endpoint, Outcome
from featcache_stats.outcomes.binary import Binary
from featcache_stats.outcomes.classes import Classes
from featcache_stats.outcomes.competing_risks import CompetingRisks
from featcache_stats.outcomes.multiclass import Multiclass
from featcache_stats.outcomes.numeric import Numeric, numeric_of
from featcache_stats.outcomes.registry import KINDS, classes_of, read_outcomes, score_columns
from featcache_stats.outcomes.survival import Survival, survival_of

__all__ = [
    "KINDS",
    "Binary",
    "Classes",
    "CompetingRisks",
    "Endpoint",
    "Multiclass",
    "Numeric",
    "Outcome",
    "Survival",
    "classes_of",
    "numeric_of",
    "read_outcomes",
    "score_columns",
    "survival_of",
]
