"""What a run's models make of each patch of cached slides."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from featcache.cache.slide import SlideRecord
from featcache.mil.data.cohort import require_sound
from featcache.mil.data.positions import grid_step
from featcache.mil.data.selection import BagSlide
from featcache.mil.explain.heatmap import CachedSlide, PatchHeatmap
from featcache.mil.runs.explained import ExplainedRun
from featcache.mil.runs.provenance import Standing
from featcache_stats.common.errors import DamagedSlideError, DataError, counted, examples

log = logging.getLogger(__name__)

EVERY_SLIDE = "all"


@dataclass(frozen=True)
class SlideToMap:
    slide: BagSlide
    standing: Standing
    patient: str
    scores: dict[Any, Any] | None  # the patient's, unless the run would give them no bag

    @property
    def score(self) -> float | None:
        return self.scores["score"] if self.scores else None


def slides_to_map(explained: ExplainedRun, names: Sequence[str] | None) -> list[SlideToMap]:
    """Find and check the named slides, or all. One that cannot be drawn is an error if it was asked for by id."""
    records: dict[str, SlideRecord] = {}
    required: set[str] = set()
    for name in names or [EVERY_SLIDE]:
        if named := names and _named(explained, name):
            required.update(named)
        records |= {slide_id: explained.records[slide_id] for slide_id in named or _matching(explained, name)}
    require_sound(explained.feature_set, records.values())
    standings = explained.standings(explained.patient_of[slide_id] for slide_id in records)

    slides = []
    faults = []
    for slide_id, record in records.items():
        slide = explained.selected(record)
        if fault := _fault(explained, slide, standings[explained.patient_of[slide_id]]):
            if slide_id in required:
                raise DataError(fault)
            faults.append(fault)
        else:
            slides.append(slide)
    if not slides:
        raise DataError(faults[0])
    if faults:
        log.warning("%s cannot be drawn: %s", counted(len(faults), "slide"), examples(faults, 2))

    patients = [explained.patient_of[slide.id] for slide in slides]
    scores = _patient_scores(explained, {patient: standings[patient] for patient in patients})
    return [
        SlideToMap(slide, standings[patient], patient, scores.get(patient))
        for slide, patient in zip(slides, patients, strict=True)
    ]


def _fault(explained: ExplainedRun, slide: BagSlide, standing: Standing) -> str | None:
    where = f'slide "{slide.id}"'
    if "coords" not in slide.record.shapes:
        return f"{where} has no positions for its patches; import it from a file that has coords"
    if not standing.splits:
        return f"every model of {explained.run.folder.path} has learnt from {where}, so none may score it"
    return None if len(slide.rows) else f"the run's selection leaves no patch of {where}"


def _patient_scores(explained: ExplainedRun, standings: dict[str, Standing]) -> dict[str, dict[Any, Any]]:
    bags = []
    for patient in standings:
        try:
            bags.append(explained.bag(patient))
        except DamagedSlideError as error:  # of a slide that was not asked for
            log.warning("Patient %s gets no score: %s", patient, error)
    return explained.scores(bags, standings)


def _named(explained: ExplainedRun, name: str) -> list[str]:
    """Take a slide's id, or a patient's for those of their slides that the run takes."""
    unwanted = explained.unwanted
    if name in explained.records:
        if name in unwanted:
            log.warning('Slide "%s" is drawn, but would be in no bag of this run: %s', name, unwanted[name])
        return [name]
    own = [
        slide_id
        for slide_id, record in explained.records.items()
        if name in (explained.patient_of[slide_id], explained.run.participants.patient_of(record))
    ]
    return _wanted(explained, own, f"of patient {name}") if own else []


def _matching(explained: ExplainedRun, pattern: str) -> list[str]:
    """Take `all`, or a pattern for the ids of slides or patients, for those slides that the run takes."""
    matches = [
        slide_id
        for slide_id, patient in explained.patient_of.items()
        if pattern == EVERY_SLIDE or fnmatchcase(slide_id, pattern) or fnmatchcase(patient, pattern)
    ]
    if matches:
        return _wanted(explained, matches, "of this cache" if pattern == EVERY_SLIDE else f'that matches "{pattern}"')
    if {"*", "?"} & set(pattern):
        raise DataError(f'no slide or patient matches "{pattern}"; the slides are {examples(explained.records, 3)}')
    explained.feature_set.record(pattern)  # which suggests a near id if there is no such slide
    raise DataError(f'slide "{pattern}" is both named and in --leave-out')


def _wanted(explained: ExplainedRun, slide_ids: Sequence[str], which: str) -> list[str]:
    unwanted = explained.unwanted
    left_out = [f'"{slide_id}" ({unwanted[slide_id]})' for slide_id in slide_ids if slide_id in unwanted]
    if len(left_out) == len(slide_ids):
        raise DataError(f"the run takes no slide {which}: {examples(left_out, 3)}; name a slide to draw it")
    if left_out:
        log.info("Left out, since the run would not take them: %s", examples(left_out, 3))
    return [slide_id for slide_id in slide_ids if slide_id not in unwanted]


def map_slide(explained: ExplainedRun, subject: SlideToMap) -> PatchHeatmap:
    """Compute a slide's heatmap, by the models that may score its patient."""
    slide = subject.slide
    run = explained.run
    values = explained.patch_values(slide, subject.standing)
    models = counted(len(subject.standing.splits), "model")
    seen = "that may have seen" if subject.standing.origin == "unknown" else "that never saw"
    title = f"{slide.id}\n{run.predicts}; by {models} {seen} this patient"
    rows = np.sort(slide.rows)
    coords = explained.feature_set.coords(slide.id)
    return replace(
        run.lay_out(values, coords[rows], slide.record.footprint or grid_step(coords), title),
        slide=CachedSlide(explained.feature_set, slide.record, rows),
        scales=run.scales,
        patient=subject.scores,
    )
