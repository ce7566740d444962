"""Running an encoder over the pixels that a set keeps, with no slide at hand."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

from featcache.cache.store import FeatureSet
from featcache.cache.wrong_colours import wrong_colours
from featcache.extraction.encoder_pool import EncoderPool
from featcache.extraction.pipeline import overlapped
from featcache.extraction.plan import Advance, Job, Plan, SlideResult
from featcache.extraction.slide_buffer import SlideBuffer
from featcache_stats.common.errors import SlideError


def embed_kept_pixels(plan: Plan, jobs: Sequence[Job], source: FeatureSet, advance: Advance) -> Iterator[SlideResult]:
    model = EncoderPool(plan)
    with ThreadPoolExecutor(model.workers + 1, "slide") as threads, closing(model):
        yield from overlapped(threads, partial(_embed_slide, model, source, advance), jobs, model.workers)


def _embed_slide(model: EncoderPool, source: FeatureSet, advance: Advance, job: Job) -> SlideResult:
    slide_id = job.source.slide_id
    record = source.record(slide_id)
    if cause := wrong_colours(source, record):
        raise SlideError(f'in "{source.name}", {cause}; extract it again from the slide')
    pixels = source.pixels(slide_id)
    quality = {name: values[pixels.rows] for name, values in source.quality(slide_id).items()}
    buffer = SlideBuffer(model, job, source.coords(slide_id)[pixels.rows], record.footprint or 1, quality)
    missing = buffer.missing_rows()
    for start in range(0, len(missing), model.batch_size):
        rows = missing[start : start + model.batch_size]
        buffer.add(rows, partial(pixels.read, rows), {})
        advance(slide_id, len(rows) / len(missing))
    return buffer.commit(replace(record, inputs=job.inputs), source.thumbnail(slide_id), source.mask(slide_id))
