"""What an extraction reports."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted, examples
from featcache_stats.common.results import Result
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd

    from featcache import progress
    from featcache.extraction.plan import SlideResult
    from featcache.extraction.triage import Triage
else:
    pd = deferred("pandas")
    progress = deferred("featcache.progress")

_STAGES = {"storage": "storage", "decoding": "decoding", "model": "the model"}


@dataclass(frozen=True)
class Estimate:
    """What a dry run expects: bytes of disk, seconds on this machine, and where its page of thumbnails is."""

    size: int
    seconds: float
    page: Path


@dataclass(frozen=True)
class Extraction(Result):
    """The result of `extract`.

    Attributes
    ----------
    sets : tuple of str
        The feature sets that were filled.
    extracted : tuple of str
        The ids of the slides that were extracted, or in a dry run would be.
    cached : int
        How many slides were finished already.
    failures : dict
        The cause for each slide that failed.
    ok : bool
        Whether no more slides failed than `max_failures`.
    patches : int
        How many patches were embedded.
    partial : tuple of str
        The slides of which the cache holds only a sample.
    unreadable : dict
        The patches left out over corrupt tiles, for each slide that had any.
    duplicates : tuple of tuple of str
        Groups of ids that are one file.
    seconds : float
        The time taken.
    busy : dict
        Seconds of storage, decoding and model, for each worker; `waited_on` names the largest.
    estimate : Estimate or None
        What a dry run expects.
    """

    sets: tuple[str, ...]
    extracted: tuple[str, ...]
    cached: int
    failures: dict[str, str]
    ok: bool
    patches: int = 0
    partial: tuple[str, ...] = ()
    unreadable: dict[str, int] = field(default_factory=dict)
    duplicates: tuple[tuple[str, ...], ...] = ()
    seconds: float = 0.0
    busy: dict[str, float] = field(default_factory=dict)
    waited_on: str | None = None
    estimate: Estimate | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each slide that failed or was extracted, with `status`, `unreadable` and `cause`."""
        rows = [(slide_id, "failed", 0, cause) for slide_id, cause in self.failures.items()]
        partial = set(self.partial)
        for slide_id in self.extracted:
            rows.append((slide_id, "partial" if slide_id in partial else "whole", self.unreadable.get(slide_id, 0), ""))
        return pd.DataFrame(rows, columns=["slide_id", "status", "unreadable", "cause"])

    def __str__(self) -> str:
        lines = self._headline()
        if self.waited_on:
            busy = ", ".join(f"{stage} {_duration(self.busy[stage])}" for stage in _STAGES if stage in self.busy)
            rate = self.patches / self.seconds
            lines.append(f"{rate:,.0f} patches a second; it waited mostly on {_STAGES[self.waited_on]} ({busy}).")
        if self.partial:
            advice = spelled("Extract again with a larger --max-patches or none to add the rest.")
            lines.append(f"Partial: {counted(len(self.partial), 'slide')}, with only a sample of patches. {advice}")
        for slide_id, count in self.unreadable.items():
            lines.append(f"{slide_id}: {counted(count, 'patch')} left out over corrupt tiles")
        if self.failures:
            lines.append(f"Failed: {examples(self.failures, 20)}")
        return "\n".join(lines)

    def _headline(self) -> list[str]:
        slides = f"{counted(len(self.extracted), 'slide')} ({counted(self.patches, 'patch')})"
        sets = ", ".join(f'"{name}"' for name in self.sets)
        rest = f"{self.cached:,} already cached, {len(self.failures):,} {'would fail' if self.estimate else 'failed'}"
        if self.estimate is None:
            return [f"Extracted {slides} into {sets} in {_duration(self.seconds)}; {rest}."]
        size = progress.byte_size(self.estimate.size)
        return [
            f"Would extract {slides} into {sets}; {rest}.",
            f"Estimate: {_duration(self.estimate.seconds)} on this machine, {size} of disk.",
            f"Thumbnails with the patches: {self.estimate.page}",
        ]


def _duration(seconds: float) -> str:
    return progress.duration(seconds, tenths=True)


def all_failures(work: Sequence[Triage], results: Sequence[SlideResult]) -> dict[str, str]:
    """The cause for each slide that failed, before its extraction or in it."""
    failures = {slide_id: cause for pending in work for slide_id, cause in pending.failures.items()}
    failures |= {result.slide_id: result.failure for result in results if result.failure}
    return {slide_id: spelled(failures[slide_id]) for slide_id in sorted(failures)}


def find_duplicates(pending: Triage) -> list[tuple[str, ...]]:
    """Group the ids that are one file, where any of them is among the slides that were named."""
    groups = defaultdict(list)
    for slide_id, fingerprint in sorted(pending.fingerprints.items()):
        groups[fingerprint].append(slide_id)
    named = {job.source.slide_id for job in pending.jobs} | {hit.record.slide_id for hit in pending.hits}
    named -= pending.absent
    return [tuple(ids) for ids in groups.values() if len(ids) > 1 and not named.isdisjoint(ids)]


def summarise(
    work: Sequence[Triage],
    results: Sequence[SlideResult],
    *,
    max_failures: int,
    seconds: float,
    estimate: Estimate | None,
) -> Extraction:
    failures = all_failures(work, results)
    extracted = {result.slide_id for result in results} - failures.keys()
    hits = [hit.record for pending in work for hit in pending.hits]
    partial = {record.slide_id for record in hits if record.partial}
    partial |= {result.slide_id for result in results if result.partial}
    busy: Counter[str] = Counter()
    for result in results:
        busy.update(result.busy)
    return Extraction(
        sets=tuple(target.name for pending in work for target in pending.plan.targets),
        extracted=tuple(sorted(extracted)),
        cached=len({record.slide_id for record in hits} - extracted - failures.keys()),
        failures=failures,
        ok=len(failures) <= max_failures,
        patches=sum(result.patches for result in results),
        partial=tuple(sorted(partial)),
        unreadable={result.slide_id: result.unreadable for result in results if result.unreadable},
        duplicates=tuple(find_duplicates(work[0])),
        seconds=seconds,
        busy=dict(busy),
        waited_on=busy.most_common(1)[0][0] if busy else None,
        estimate=estimate,
    )
