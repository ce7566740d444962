"""Running an encoder over the pixels that a set keeps, with no slide at hand."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from featcache.cache.store import FeatureSet
from featcache.extraction.embedding import Bag, Model
from featcache.extraction.pipeline import Advance, overlapped
from featcache.extraction.plan import Job, Outcome, Plan


def embed_kept_pixels(plan: Plan, jobs: Sequence[Job], source: FeatureSet, advance: Advance) -> Iterator[Outcome]:
    model = Model(plan)
    with ThreadPoolExecutor(model.workers + 1, "slide") as threads, closing(model):
        yield from overlapped(threads, partial(_embed_slide, model, source, advance), jobs, model.workers)


def _embed_slide(model: Model, source: FeatureSet, advance: Advance, job: Job) -> Outcome:
    slide_id = job.source.slide_id
    record = source.record(slide_id)
    pixels = source.pixels(slide_id)
    quality = {name: values[pixels.rows] for name, values in source.quality(slide_id).items()}
    bag = Bag(model, job, source.coords(slide_id)[pixels.rows], quality)
    for rows in np.array_split(np.arange(len(pixels)), -(-len(pixels) // model.batch_size)):
        bag.add(rows, partial(pixels.read, rows), {})
        advance(slide_id, len(rows) / len(pixels))
    return bag.commit(replace(record, inputs=job.inputs), source.thumbnail(slide_id), source.mask(slide_id))
