"""Everything that a comparison is about, checked before the work starts."""

from dataclasses import dataclass, field

import pandas as pd

from featcache_stats.api import CompareOptions
from featcache_stats.comparison import describe, performance
from featcache_stats.comparison.canvas import Picture
from featcache_stats.comparison.cohort import Cohort, assemble
from featcache_stats.comparison.horizons import read_clock, within_follow_up
from featcache_stats.comparison.measures import Measurer
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.reference import Reference
from featcache_stats.comparison.rows import Row, main_row

MEASURE_DRAWS = 2000  # at most, for predictions that are not refitted


@dataclass(eq=False)
class Analysis:
    """What is compared and how, and the tables and figures made so far."""

    options: CompareOptions
    reference: Reference | None
    cohort: Cohort
    rows: list[Row]
    measurer: Measurer
    threshold: tuple[float, str] | None
    notes: Notes
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pictures: dict[str, list[Picture]] = field(default_factory=dict)

    @property
    def main(self) -> Row:
        return main_row(self.rows)


def prepare(options: CompareOptions, reference: Reference | None) -> Analysis:
    notes = Notes()
    cohort = assemble(options, reference, notes)
    rows = [Row(cohort, names) for names in cohort.sets]
    clock = within_follow_up(read_clock(options, cohort.outcome), main_row(rows).outcome, notes)
    measurer = Measurer(clock, min(options.bootstrap, MEASURE_DRAWS), options.seed)
    threshold = performance.threshold_of(measurer.judge(cohort.outcome), cohort.score, options.threshold, reference)
    analysis = Analysis(options, reference, cohort, rows, measurer, threshold, notes)
    analysis.tables["exclusions"] = describe.exclusions(cohort, rows)
    analysis.tables["cohort"] = describe.characteristics(cohort, clock)
    return analysis
