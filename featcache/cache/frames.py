"""A set's slides as a DataFrame or an AnnData."""

from __future__ import annotations

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import psutil
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.cache.slide_store import SlideStore
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError

if TYPE_CHECKING:
    import anndata
else:
    anndata = deferred("anndata")


def _feature_names(dimension: int) -> list[str]:
    return [f"feature_{number}" for number in range(dimension)]


def slide_means(store: SlideStore, records: Sequence[SlideRecord]) -> pd.DataFrame:
    def mean(record: SlideRecord) -> NDArray[np.float64]:
        return store.whole(record, "features").mean(axis=0, dtype=np.float64)

    with ThreadPoolExecutor(usable_cpus()) as pool:
        means = np.stack(list(pool.map(mean, records)))
    slide_ids = pd.Index([record.slide_id for record in records], name="slide_id")
    return pd.DataFrame(means, index=slide_ids, columns=_feature_names(means.shape[1]))


def _identities(records: Sequence[SlideRecord]) -> pd.DataFrame:
    columns: dict[str, list[Any]] = {"slide_id": [record.slide_id for record in records]}
    if any(record.patient_id for record in records):
        columns["patient_id"] = [record.patient_id for record in records]
    return pd.DataFrame(columns, dtype="category")


def _annotated(store: SlideStore, matrix: NDArray[np.float32], observations: pd.DataFrame) -> anndata.AnnData:
    about = {"set": store.name, "recipe": json.dumps(store.recipe.to_json())}
    variables = pd.DataFrame(index=_feature_names(matrix.shape[1]))
    return anndata.AnnData(matrix, obs=observations, var=variables, uns={"featcache": about})


def slide_anndata(store: SlideStore, records: Sequence[SlideRecord]) -> anndata.AnnData:
    observations = _identities(records).assign(patches=[record.patches for record in records])
    observations.index = pd.Index([record.slide_id for record in records])
    return _annotated(store, slide_means(store, records).to_numpy(np.float32), observations)


def _centres(store: SlideStore, record: SlideRecord) -> NDArray[np.float64]:
    if "coords" not in record.shapes:
        return np.full((record.patches, 2), np.nan)
    return store.whole(record, "coords") + (record.footprint or 0) / 2


def patch_anndata(store: SlideStore, records: Sequence[SlideRecord]) -> anndata.AnnData:
    counts = [record.patches for record in records]
    size = 4 * sum(counts) * records[0].dimension
    if size > psutil.virtual_memory().available:
        raise DataError(
            f'the {sum(counts):,} patches of set "{store.name}" need {size / 1e9:,.1f} GB, more than is free; '
            'give some `slide_ids`, or `level="slide"`'
        )
    matrix = np.empty((sum(counts), records[0].dimension), np.float32)
    for record, rows in zip(records, np.split(matrix, np.cumsum(counts)[:-1]), strict=True):
        rows[:] = store.whole(record, "features")
    identities = _identities(records).take(np.repeat(np.arange(len(records)), counts)).reset_index(drop=True)
    measures = [pd.DataFrame(store.quality(record.slide_id), index=range(record.patches)) for record in records]
    observations = identities.join(pd.concat(measures, ignore_index=True))
    observations.index = pd.Index([f"{record.slide_id}:{row}" for record in records for row in range(record.patches)])
    annotated = _annotated(store, matrix, observations)
    if any("coords" in record.shapes for record in records):
        annotated.obsm["spatial"] = np.concatenate([_centres(store, record) for record in records])
    return annotated
