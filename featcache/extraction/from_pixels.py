"""Running an encoder over the pixels that a set keeps, with no slide at hand."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from featcache.cache.store import FeatureSet
from featcache.extraction.embedding import EncoderPool, SlideBuffer
from featcache.extraction.pipeline import Advance, overlapped
from featcache.extraction.plan import Job, Plan, SlideResult


def embed_kept_pixels(plan: Plan, jobs: Sequence[Job], source: FeatureSet, advance: Advance) -> Iterator[SlideResult]:
    model = EncoderPool(plan)
    with ThreadPoolExecutor(model.workers + 1, "slide") as threads, closing(model):
        yield from overlapped(threads, partial(_embed_slide, model, source, advance), jobs, model.workers)


def _embed_slide(model: EncoderPool, source: FeatureSet, advance: Advance, job: Job) -> SlideResult:
    slide_id = job.source.slide_id
    record = source.record(slide_id)
    pixels = source.pixels(slide_id)
    quality = {name: values[pixels.rows] for name, values in source.quality(slide_id).items()}
    buffer = SlideBuffer(model, job, source.coords(slide_id)[pixels.rows], quality)
    for rows in np.array_split(np.arange(len(pixels)), -(-len(pixels) // model.batch_size)):
        buffer.add(rows, partial(pixels.read, rows), {})
        advance(slide_id, len(rows) / len(pixels))
    return buffer.commit(replace(record, inputs=job.inputs), source.thumbnail(slide_id), source.mask(slide_id))
