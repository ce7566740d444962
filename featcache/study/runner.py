"""Running the steps of a study that are out of date."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from featcache.cluster import KILLED, connected, run_tasks
from featcache.mil.runs.folder import RunFolder
from featcache.study.extraction import Extract
from featcache.study.plan import plan_study
from featcache.study.result import NEW, Status, StepReport, StudyResult
from featcache.study.steps import Fit, Step
from featcache_stats.common.errors import FeatcacheError, examples
from featcache_stats.common.spelling import as_parameters

log = logging.getLogger(__name__)

_READERS = ("featcache_stats.outcomes.", "featcache_stats.clinical.")
_one_fit = threading.Lock()  # a fit uses all of a worker's cores and its GPU


@contextmanager
def _quietly() -> Iterator[None]:
    """Checking a step repeats the notices that it gives when it runs."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def _saying_once() -> Iterator[None]:
    """Every step reads the tables again, and would repeat how it read them."""
    said = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    names = [name for name in list(logging.root.manager.loggerDict) if name.startswith(_READERS)]
    for name in names:
        logging.getLogger(name).addFilter(is_new)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(is_new)


def _attempt(step: Step) -> tuple[bool, str | None]:
    """Run a step; return whether those that need it can go on, and its fault if it had one."""
    try:
        return True, step.run()
    except FeatcacheError as error:
        return False, as_parameters(str(error))


def _attempt_on_worker(fit: Fit) -> tuple[bool, str | None]:
    with _one_fit:
        return _attempt(fit)


def _announce(step: Step, reason: str) -> None:
    log.info("%s %s%s", step.kind, step.name, "" if reason == NEW else f": {reason}")


class _Runner:
    def __init__(self, *, dry: bool, scheduler: Any) -> None:
        self._dry = dry
        self._scheduler = scheduler
        self._blocked: set[Step] = set()
        self.reports: dict[Step, StepReport] = {}

    def _report(self, step: Step, status: Status, reason: str) -> None:
        summary = step.summary() if status in ("done", "up to date") else ""
        self.reports[step] = StepReport(step.kind, step.name, status, reason, summary)
        if status == "failed":
            log.warning("%s %s failed: %s", step.kind, step.name, reason)

    def _why(self, step: Step) -> str | None:
        """Say why the step must run now; or report why it will not, and return None."""
        if blocked := [needed for needed in step.needs if needed in self._blocked]:
            self._blocked.add(step)
            self._report(step, "skipped", f"it needs {blocked[0].kind} {blocked[0].name}")
        elif waiting := [needed for needed in step.needs if self.reports[needed].status == "would run"]:
            self._report(
                step, "would run", f"it follows {examples((f'{needed.kind} {needed.name}' for needed in waiting), 2)}"
            )
        else:
            try:
                with _quietly():
                    reason = examples(step.reasons(), 4)
            except FeatcacheError as error:
                self._end(step, "", (False, as_parameters(str(error))))
                return None
            if reason and not self._dry:
                return reason
            self._report(step, "would run" if reason else "up to date", reason)
        return None

    def _end(self, step: Step, reason: str, result: tuple[bool, str | None] | None) -> None:
        usable, fault = result or (False, KILLED)
        if not usable:
            self._blocked.add(step)
        self._report(step, "failed" if fault else "done", fault or reason)

    def is_usable(self, step: Step) -> bool:
        """Say whether the step's output is there for the steps that need it."""
        return step not in self._blocked and self.reports[step].status != "would run"

    def here(self, step: Step) -> None:
        if reason := self._why(step):
            _announce(step, reason)
            self._end(step, reason, _attempt(step))

    def on_cluster(self, fits: Sequence[Fit]) -> None:
        due = {fit.name: (fit, reason) for fit in fits if (reason := self._why(fit))}
        alone = [fit.alone() for fit, _ in due.values()]
        for sent, result in run_tasks(self._scheduler, _attempt_on_worker, alone):
            fit, reason = due[sent.name]
            if result == (True, None) and not RunFolder(fit.output).finished:
                result = False, f"its worker does not share {fit.output.parent} with this machine"
            _announce(fit, reason)
            self._end(fit, reason, result)


def run_study(path: Path, *, dry_run: bool, scheduler: Any) -> StudyResult:
    with ExitStack() as stack:
        stack.enter_context(_saying_once())
        client = None
        if scheduler is not None and not dry_run:
            client = stack.enter_context(connected(scheduler))
        steps, rank = plan_study(path, client)
        run = _Runner(dry=dry_run, scheduler=client)
        for step in steps:
            if client is not None and step is rank.fits[0]:
                run.on_cluster(rank.fits)
            if step not in run.reports:
                run.here(step)
            if isinstance(step, Extract) and run.is_usable(step):
                step.note_unusable()
    return StudyResult(tuple(run.reports[step] for step in steps), rank.output if run.is_usable(rank) else None)
