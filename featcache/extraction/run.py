"""Carrying out a plan: its sets are made, its jobs run under a progress bar, and failures are recorded."""

import logging
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from featcache.cache.removal import clear_leftovers
from featcache.cache.store import Cache
from featcache.extraction.cluster import extract_on_cluster
from featcache.extraction.plan import Advance, Job, Plan, SlideResult
from featcache.extraction.triage import Triage
from featcache.progress import progress_bar
from featcache.slides.fingerprint import stored_bytes
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    from featcache.extraction import encoder_pool, from_pixels, pipeline
else:
    encoder_pool = deferred("featcache.extraction.encoder_pool")
    from_pixels = deferred("featcache.extraction.from_pixels")
    pipeline = deferred("featcache.extraction.pipeline")

_LOG_SECONDS = 60  # between lines of progress in a log file, which cannot show a bar

log = logging.getLogger(__name__)


def carry_out(pending: Triage, scheduler: Any = None) -> list[SlideResult]:
    """Extract what is pending, on this machine or on the workers of a Dask scheduler."""
    plan = pending.plan
    if pending.jobs and scheduler is None:
        encoder_pool.load_encoders(plan)  # before a set is made, so that a wrong --device leaves nothing behind
    sets = {target.name: Cache(plan.cache).create_set(target.name, target.recipe) for target in plan.targets}
    _settle_hits(pending)
    for features in sets.values():
        clear_leftovers(features, {hit.record.slide_id for hit in pending.hits if hit.features.name == features.name})
        for slide_id in pending.failures.keys() - pending.untouched:
            features.failure_log.add(slide_id, pending.failures[slide_id])
    for slide_id, cause in pending.failures.items():
        log.warning("%s failed: %s", slide_id, spelled(cause))
    jobs = {job.source.slide_id: job for job in pending.jobs}
    results = []
    with closing(_with_progress(plan, pending.jobs, scheduler)) as ends:
        for result in ends if jobs else ():
            results.append(result)
            if result.failure:
                log.warning("%s failed: %s", result.slide_id, spelled(result.failure))
                for fill in jobs[result.slide_id].fills:
                    sets[fill.name].failure_log.add(result.slide_id, result.failure)
    return results


def _settle_hits(pending: Triage) -> None:
    """Bring finished slides' patients up to date, and forget failures that no longer hold."""
    sets = {hit.features.name: hit.features for hit in pending.hits}
    failed = {name: features.failures() for name, features in sets.items()}
    for features, record, source in pending.hits:
        if source.listed and source.patient_id != record.patient_id:
            features.amend(record, patient_id=source.patient_id)
        if record.slide_id in failed[features.name] and record.slide_id not in pending.absent:
            features.failure_log.clear(record.slide_id)


def _with_progress(plan: Plan, jobs: Sequence[Job], scheduler: Any) -> Generator[SlideResult]:
    """Run the jobs under a bar that counts bytes of slides, since those foretell time better than their number."""
    sizes = {job.source.slide_id: stored_bytes(job.fingerprint) for job in jobs}
    left = dict(sizes)
    total = sum(sizes.values())
    started = logged = time.monotonic()

    def advance(slide_id: str, share: float) -> None:
        with bar.get_lock():
            step = min(left[slide_id], round(share * sizes[slide_id]))
            left[slide_id] -= step
            bar.update(step)

    with (
        progress_bar("Extracting", total=total, unit="B") as bar,
        closing(_start(plan, jobs, scheduler, advance)) as ends,
    ):
        bar.unit_scale = True
        for done, result in enumerate(ends, 1):
            advance(result.slide_id, 1)
            count = f"{done:,} of {counted(len(jobs), 'slide')}"
            bar.set_postfix_str(count, refresh=False)
            if bar.disable and (now := time.monotonic()) - logged > _LOG_SECONDS:
                logged = now
                to_do = sum(left.values())
                log.info(
                    "%s; about %s to go", count, bar.format_interval((now - started) * to_do / max(total - to_do, 1))
                )
            yield result


def _start(plan: Plan, jobs: Sequence[Job], scheduler: Any, advance: Advance) -> Generator[SlideResult]:
    if scheduler is not None:
        yield from extract_on_cluster(scheduler, plan, jobs)
    elif plan.from_pixels:
        yield from from_pixels.embed_kept_pixels(plan, jobs, Cache(plan.cache).open_set(plan.from_pixels), advance)
    else:
        yield from pipeline.extract_slides(plan, jobs, advance)
