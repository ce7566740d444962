"""Choosing another cohort's slides as a run chose its own."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from featcache.cache.slide import SlideRecord
from featcache.mil.data.rules import SlideRules
from featcache.mil.runs.run import TrainedRun
from featcache_stats.clinical.cells import name_key
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.clinical.rules import parse_rule
from featcache_stats.clinical.slides import ROW_NOT_PICKED, Assignment, assign_slides
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

_ROW_NOT_PICKED_IN_VERSION_1 = "not in the patient's rows of the column slide_id"


def unpicked_slides(metrics: Mapping[str, Any]) -> list[str]:
    """List the slides that a run's table did not pick among their patients'."""
    left_out = metrics["excluded_slides"]
    return [*left_out.get(ROW_NOT_PICKED, ()), *left_out.get(_ROW_NOT_PICKED_IN_VERSION_1, ())]


@dataclass(frozen=True, kw_only=True)
class SlideChoice:
    """What the user says of the cohort that a run is applied to."""

    table: PatientTable | None = None
    where: Sequence[str] = ()  # the rules that `table` has been through
    rules: SlideRules = SlideRules()  # noqa: RUF009 (it is frozen)
    leave_out: Sequence[str] = ()
    shared_ids: str = "auto"

    def assignments(self, records: Mapping[str, SlideRecord]) -> dict[str, Assignment]:
        return assign_slides(self.table, {slide_id: record.patient_id for slide_id, record in records.items()})

    def under(self, run: TrainedRun, records: Mapping[str, SlideRecord], *, must_match: bool = True) -> "SlideChoice":
        """Add the run's own choice: its patterns, and those of its --where rules that pick among a patient's slides."""
        choice = replace(self, rules=run.manifest.settings.slides.amended(self.rules, records, must_match=must_match))
        run_where = run.manifest.options.get("where", ())
        for text in run_where:
            choice = choice._picking_slides(text, records)
        metrics = run.folder.metrics()
        dropped = unpicked_slides(metrics)
        picked = dropped or metrics.get("picked_slides")  # a packaged model keeps only that there were some
        if not (run_where and picked) or self.rules.include_slides or choice._picks_slides(records):
            return choice
        # No table says which slides those rules would drop here, but the run knows which of its own they did.
        if any(map(run.participants.trained_on, records.values())):
            excluded = (*choice.rules.exclude_slides, *dropped)
            choice = replace(choice, rules=replace(choice.rules, exclude_slides=excluded))
        if not choice._has_rows_for_slides(run_where) and (doubtful := choice._doubtful_patients(run, records)):
            message = (
                f"the run picked its patients' slides by its table ({examples(run_where)}), which cannot be done here "
                f"for {examples(doubtful, 3)}; give a --table with a row for each slide, or --include-slides PATTERN, "
                "or all"
            )
            if must_match:
                raise DataError(message)
            log.warning("%s", spelled(message))
        return choice

    def _picks_slides(self, records: Mapping[str, SlideRecord]) -> bool:
        return any(assignment.left_out == ROW_NOT_PICKED for assignment in self.assignments(records).values())

    def _picking_slides(self, text: str, records: Mapping[str, SlideRecord]) -> "SlideChoice":
        """Apply a run's rule if it is about slides here, and the user has none of their own for its column."""
        if self.table is None:
            return self
        rule = parse_rule(text, self.table.has)
        stated = {name_key(parse_rule(own, self.table.has).column) for own in self.where}
        if not self.table.has(rule.column) or name_key(rule.column) in stated:
            return self
        with suppress(DataError):  # the rule has no meaning in this table
            picked = replace(self, table=self.table.where(rule))
            before = self.assignments(records)
            if any(
                assignment.left_out == ROW_NOT_PICKED and before[slide_id].left_out is None
                for slide_id, assignment in picked.assignments(records).items()
            ):
                log.info("Picking slides as the run did, by %s", text)
                return picked
        return self

    def _has_rows_for_slides(self, run_where: Sequence[str]) -> bool:
        """Say whether the table names slides and has the rules' columns, so that the rules found nothing to drop."""
        if self.table is None:
            return False
        columns = [parse_rule(text, self.table.has).column for text in run_where]
        return any(
            source.slide_columns and all(map(source.table.find, columns))
            for source in self.table.unfiltered or self.table.sources
        )

    def _doubtful_patients(self, run: TrainedRun, records: Mapping[str, SlideRecord]) -> list[str]:
        """List those with several slides, of which the run's rules might have dropped one."""
        unwanted = self.rules.unwanted(records)
        slides: dict[str, list[SlideRecord]] = {}
        for slide_id, assignment in self.assignments(records).items():
            if not assignment.left_out and slide_id not in unwanted:
                slides.setdefault(assignment.patient, []).append(records[slide_id])
        return [
            patient
            for patient, own in slides.items()
            if len(own) > 1 and not all(map(run.participants.trained_on, own))
        ]
