"""heatmap: what a run's models make of each patch of a slide."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.commands.heatmap import HeatmapOptions, Heatmaps, SlideHeatmap
from featcache.encoders.devices import choose_devices
from featcache.mil.data.cohort import Patient, owner
from featcache.mil.data.selection import Slide, select
from featcache.mil.explain.drawing import Layer, PatchMap, draw_gallery, draw_map, write_geojson
from featcache.mil.heads.base import Head
from featcache.mil.runs.run import Run
from featcache.mil.runs.scores import score_columns
from featcache.mil.training.cross_validation import scores_of
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DamagedSlideError, DataError, UsageError, counted

log = logging.getLogger(__name__)

PATCHES_AT_ONCE = 2048


@dataclass(frozen=True)
class _Subject:
    record: SlideRecord
    slide: Slide
    numbers: list[int]  # the splits whose models may score it


def draw_heatmaps(options: HeatmapOptions) -> Heatmaps:
    if not options.slide_ids:
        raise UsageError("name at least one slide; featcache info CACHE --slides lists them")
    run = Run(options)
    feature_set, device = run.matching_set(), choose_devices(options.device)[0]
    subjects = _subjects(run, feature_set, options.slide_ids)
    heads = {number: run.head(number, device) for number in {each for one in subjects for each in one.numbers}}
    drawn = []
    for subject in subjects:
        models = zip(subject.numbers, _features(run, feature_set, subject, device), strict=True)
        found = [_patch_values(run, heads[number], features) for number, features in models]
        scores, attention = (np.mean(each, axis=0) for each in zip(*found, strict=True))
        drawn.append(_write(run, feature_set, subject, scores, attention, options))
    return Heatmaps(tuple(drawn))


def _named(feature_set: FeatureSet, held: Mapping[str, SlideRecord], names: Sequence[str]) -> list[SlideRecord]:
    """A name is a slide's id, or else a patient's, which stands for all of their slides."""
    found: dict[str, SlideRecord] = {}
    for name in names:
        of_patient = [] if name in held else [record for record in held.values() if owner(record) == name]
        found |= {record.slide_id: record for record in of_patient or [feature_set.record(name)]}
    return list(found.values())


def _subjects(run: Run, feature_set: FeatureSet, slide_ids: Sequence[str]) -> list[_Subject]:
    """Check every slide before any is drawn."""
    held, subjects = feature_set.records(), []
    records = _named(feature_set, held, slide_ids)
    fingerprints: dict[str, list[str]] = {owner(record): [] for record in records}
    for record in held.values():
        fingerprints.get(owner(record), []).append(record.fingerprint)
    unseen = run.unseen_by(feature_set, fingerprints)
    for record in records:
        where = f'slide "{record.slide_id}"'
        if record.damage:
            raise DamagedSlideError(record.slide_id, feature_set.name, record.damage)
        if "coords" not in record.shapes:
            raise DataError(f"{where} has no positions for its patches; import it from a file that has coords")
        if not unseen[owner(record)]:
            raise DataError(f"every model of {run.folder.path} has learnt from {where}, so none may score it")
        slide = select(feature_set, record, run.rules, Counter())
        if not len(slide.rows):
            raise DataError(f"the run's selection leaves no patch of {where}")
        subjects.append(_Subject(record, slide, unseen[owner(record)]))
    return subjects


def _features(run: Run, feature_set: FeatureSet, subject: _Subject, device: torch.device) -> Iterator[Tensor]:
    """Yield the slide's features for each of its models."""
    slide = subject.slide
    if run.tuning.finetune:
        for bags in run.tuned_bags(feature_set, [Patient(slide.id, (slide,))], subject.numbers, device):
            yield from bags.whole()
    else:
        yield from [torch.from_numpy(feature_set.features(slide.id)[slide.rows]).to(device).float()] * len(
            subject.numbers
        )


@torch.no_grad()
def _patch_values(run: Run, head: Head, features: Tensor) -> tuple[Floats, Floats]:
    """Score each patch as a bag by itself, and find its attention with the slide as the bag."""

    def apply(bags: Tensor) -> tuple[Tensor, Tensor]:
        return head(bags, torch.ones(bags.shape[:-1], dtype=torch.bool, device=bags.device))

    outputs = torch.cat([apply(part[None, :, None])[0] for part in features.split(PATCHES_AT_ONCE)], dim=1)
    return scores_of(head, run.objective, outputs)[0], apply(features[None, None])[1][0, 0].cpu().double().numpy()


def _layers(run: Run, scores: Floats) -> list[Layer]:
    if classes := run.settings["classes"]:
        (label,) = run.settings["outcome"]["label"]
        shown = zip(classes, scores.T, strict=True) if scores.ndim == 2 else [(classes[1], scores)]
        return [Layer(f"Probability of {label} = {name}", values, (0, 1)) for name, values in shown]
    low, high = np.percentile(scores, [1, 99])
    return [Layer(run.settings["outcome"]["target"] or "Risk", scores, (low, high))]


def _write(
    run: Run, feature_set: FeatureSet, subject: _Subject, scores: Floats, attention: Floats, options: HeatmapOptions
) -> SlideHeatmap:
    record, order = subject.record, subject.slide.rows.argsort()
    rows, scores, attention = subject.slide.rows[order], scores[order], attention[order]
    origin, coords = run.origin(subject.numbers), feature_set.coords(record.slide_id)
    patches = PatchMap(record, coords[rows], record.footprint or _grid_step(coords))
    image, table, geojson, gallery = (
        Path(options.out) / f"{record.slide_id}{ending}" for ending in (".png", ".csv", ".geojson", ".gallery.png")
    )
    models = counted(len(subject.numbers), "model")
    title = f"{record.slide_id}\n{run.settings['predicts']}; by {models} that never saw this patient"
    layers, relative = _layers(run, scores), attention * len(rows)
    focus = Layer("Attention (1 is an equal share)", relative, (0, np.percentile(relative, 99.5)), "viridis")
    thumbnail = feature_set.thumbnail(record.slide_id) if "thumbnail" in record.shapes else None
    draw_map(image, title, patches, layers if run.kind.averages else [*layers, focus], thumbnail)

    values = pd.DataFrame({**score_columns(scores, run.settings["classes"]), "attention": attention})
    write_table(table, pd.DataFrame(patches.corners, columns=["x", "y"]).join(values))
    if record.in_microns:
        log.warning('No GeoJSON for "%s": its positions are microns; import it with --slide-mpp', record.slide_id)
    else:
        write_geojson(geojson, patches, values.select_dtypes("number"), layers[0])
    has_gallery = options.gallery > 0 and record.kept_pixels > 0
    has_gallery = has_gallery and draw_gallery(
        gallery, title, feature_set.pixels(record.slide_id), rows, layers, options.gallery
    )
    return SlideHeatmap(
        slide_id=record.slide_id,
        origin=origin,
        image=image,
        table=table,
        geojson=None if record.in_microns else geojson,
        gallery=gallery if has_gallery else None,
    )


def _grid_step(coords: NDArray[Any]) -> float:
    """Take the usual distance between neighbours for a patch's side, where an imported file did not state it."""
    from scipy.spatial import KDTree

    distinct = np.unique(coords, axis=0)
    return float(np.median(KDTree(distinct).query(distinct, k=2, p=np.inf)[0][:, 1])) if len(distinct) > 1 else 1.0
