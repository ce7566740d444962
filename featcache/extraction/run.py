"""One call of extract, from its options to its result."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace

from featcache.cache.store import Cache
from featcache.cache.upkeep import clear_leftovers
from featcache.commands.extract import Extraction, ExtractOptions
from featcache.extraction.plan import Job, Plan, SlideResult
from featcache.extraction.planning import make_plans
from featcache.extraction.triage import Triage, find_duplicates, list_slides, triage
from featcache.progress import progress_bar
from featcache.slides.fingerprint import stored_bytes
from featcache_stats.common.errors import counted, examples

_LOG_SECONDS = 60  # between lines of progress in a log file, which cannot show a bar
_MOST_NOTICES = 10

log = logging.getLogger(__name__)


def run_extraction(options: ExtractOptions) -> Extraction:
    started = time.perf_counter()
    slides = list_slides(options)
    work = [(plan, triage(slides, plan, options)) for plan in make_plans(options)]
    duplicates = find_duplicates(work[0][1].fingerprints, (job.source.slide_id for job in slides.jobs))
    for ids in duplicates[:_MOST_NOTICES]:
        log.warning("Duplicate slides: %s are the same file; keep one, or give them to one patient", examples(ids))
    estimate = None
    if options.dry_run:
        from featcache.extraction.dry_run import rehearse

        results, estimate = rehearse(work, options)
    else:
        results = [result for plan, pending in work for result in _carry_out(plan, pending, options)]
    failures = {each: cause for _, pending in work for each, cause in pending.failures.items()}
    failures |= {result.slide_id: result.failure for result in results if result.failure}
    extracted = {result.slide_id for result in results} - failures.keys()
    extraction = Extraction(
        sets=tuple(target.name for plan, _ in work for target in plan.targets),
        extracted=tuple(sorted(extracted)),
        cached=len({record.slide_id for _, each in work for _, record, _ in each.hits} - extracted - failures.keys()),
        failures=dict(sorted(failures.items())),
        ok=len(failures) <= options.max_failures,
        duplicates=tuple(duplicates),
        seconds=time.perf_counter() - started,
        estimate=estimate,
    )
    return _with_totals(extraction, results)


def _with_totals(extraction: Extraction, results: Sequence[SlideResult]) -> Extraction:
    busy: Counter[str] = Counter()
    for result in results:
        busy.update(result.busy)
    return replace(
        extraction,
        patches=sum(result.patches for result in results),
        unreadable={result.slide_id: result.unreadable for result in results if result.unreadable},
        busy=dict(busy),
        waited_on=busy.most_common(1)[0][0] if busy else None,
    )


def _carry_out(plan: Plan, pending: Triage, options: ExtractOptions) -> list[SlideResult]:
    if pending.jobs and options.scheduler is None:
        from featcache.extraction.embedding import load_encoders

        load_encoders(plan)  # before a set is made, so that a wrong --device leaves nothing behind
    sets = {target.name: Cache(plan.cache).create_set(target.name, target.recipe) for target in plan.targets}
    _settle_hits(pending)
    for features in sets.values():
        clear_leftovers(features, {record.slide_id for each, record, _ in pending.hits if each.name == features.name})
        for slide_id, cause in pending.failures.items():
            features.record_failure(slide_id, cause)
    jobs = {job.source.slide_id: job for job in pending.jobs}
    results = []
    for slide_id, cause in pending.failures.items():
        log.warning("%s failed: %s", slide_id, cause)
    with closing(_with_progress(plan, pending.jobs, options)) as ends:
        for result in ends if jobs else ():
            results.append(result)
            if result.failure:
                log.warning("%s failed: %s", result.slide_id, result.failure)
                for name in jobs[result.slide_id].sets:
                    sets[name].record_failure(result.slide_id, result.failure)
    return results


def _settle_hits(pending: Triage) -> None:
    """Bring finished slides' patients up to date, and forget failures that no longer hold."""
    sets = {features.name: features for features, _, _ in pending.hits}
    failed = {name: features.failures() for name, features in sets.items()}
    for features, record, source in pending.hits:
        if source.listed and source.patient_id != record.patient_id:
            features.amend(record, patient_id=source.patient_id)
        if record.slide_id in failed[features.name]:
            features.clear_failure(record.slide_id)


def _with_progress(plan: Plan, jobs: Sequence[Job], options: ExtractOptions) -> Generator[SlideResult]:
    """Run the jobs under a bar that counts bytes of slides, since those foretell time better than their number."""
    sizes = {job.source.slide_id: stored_bytes(job.fingerprint) for job in jobs}
    left, total = dict(sizes), sum(sizes.values())
    started = logged = time.monotonic()

    def advance(slide_id: str, share: float) -> None:
        with bar.get_lock():
            step = min(left[slide_id], round(share * sizes[slide_id]))
            left[slide_id] -= step
            bar.update(step)

    with (
        progress_bar("Extracting", total=total, unit="B") as bar,
        closing(_start(plan, jobs, options, advance)) as ends,
    ):
        bar.unit_scale = True
        for done, result in enumerate(ends, 1):
            advance(result.slide_id, 1)
            count = f"{done:,} of {counted(len(jobs), 'slide')}"
            bar.set_postfix_str(count, refresh=False)
            if bar.disable and (now := time.monotonic()) - logged > _LOG_SECONDS:
                logged, to_do = now, sum(left.values())
                log.info(
                    "%s; about %s to go", count, bar.format_interval((now - started) * to_do / max(total - to_do, 1))
                )
            yield result


def _start(
    plan: Plan, jobs: Sequence[Job], options: ExtractOptions, advance: Callable[[str, float], None]
) -> Generator[SlideResult]:
    if options.scheduler is not None:
        from featcache.extraction.cluster import extract_on_cluster

        yield from extract_on_cluster(options.scheduler, plan, jobs)
    elif options.from_pixels:
        from featcache.extraction.from_pixels import embed_kept_pixels

        yield from embed_kept_pixels(plan, jobs, Cache(plan.cache).open_set(options.from_pixels), advance)
    else:
        from featcache.extraction.pipeline import extract_slides

        yield from extract_slides(plan, jobs, advance)
