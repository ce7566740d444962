"""Extraction on a Dask cluster: one task a slide. A worker loads the model once, and its threads share it."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from featcache.cache.store import Cache
from featcache.cluster import KILLED, run_tasks
from featcache.extraction.plan import Job, Plan, SlideResult
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError

if TYPE_CHECKING:
    from featcache.encoders import devices
    from featcache.extraction import pipeline
else:
    devices = deferred("featcache.encoders.devices")
    pipeline = deferred("featcache.extraction.pipeline")


def _own_device(plan: Plan) -> str:
    """One worker a GPU: take the first that is visible, which SLURM and dask-cuda both make the worker's own."""
    if all(target.spec.library == "built-in" for target in plan.targets) and not plan.selector:
        return plan.device
    return str(devices.choose_devices(plan.device)[0])


def extract_on_worker(plan: Plan, job: Job) -> SlideResult:
    if not Cache(plan.cache).exists():
        raise DataError(f"a worker cannot see the cache {plan.cache}; put it on a shared file system or in S3")
    (result,) = pipeline.extract_slides(replace(plan, device=_own_device(plan), workers=plan.workers or 1), [job])
    return result


def extract_on_cluster(scheduler: Any, plan: Plan, jobs: Sequence[Job]) -> Generator[SlideResult]:
    plan = replace(plan, cache=Cache(plan.cache).folder.location)  # a worker has another working directory
    with closing(run_tasks(scheduler, partial(extract_on_worker, plan), jobs)) as ends:
        for job, result in ends:
            yield result or SlideResult(job.source.slide_id, failure=KILLED)
