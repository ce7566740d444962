"""What a run's models make of each patch of cached slides."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import Patient, cached_records, require_sound
from featcache.mil.data.positions import grid_step
from featcache.mil.data.selection import BagSlide, select
from featcache.mil.data.signatures import SlideSignatures
from featcache.mil.explain.heatmap import CachedSlide, PatchHeatmap
from featcache.mil.runs.provenance import Standing
from featcache.mil.runs.run import TrainedRun
from featcache.mil.runs.slide_choice import SlideChoice
from featcache.mil.sources import Resources, open_source
from featcache_stats.common.errors import DataError, counted, examples

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideToMap:
    slide: BagSlide
    standing: Standing


def slides_to_map(
    run: TrainedRun, feature_set: FeatureSet, names: Sequence[str], choice: SlideChoice
) -> list[SlideToMap]:
    """Find and check the named slides. A patient's id stands for those of their slides that the run's rules take."""
    settings = run.manifest.settings
    cached = cached_records(feature_set, choice.leave_out)
    # A slide that is asked for by name is drawn even where the run's patterns fit nothing.
    choice = choice.under(run, cached, must_match=not set(names) <= cached.keys())
    assignments = choice.assignments(cached)
    patient_of = {slide_id: assignment.patient for slide_id, assignment in assignments.items()}
    unwanted = {slide_id: assignment.left_out for slide_id, assignment in assignments.items() if assignment.left_out}
    unwanted |= choice.rules.unwanted(cached)
    records = _named(run, feature_set, cached, patient_of, unwanted, names)
    require_sound(feature_set, records)

    by_patient: dict[str, list[SlideRecord]] = {patient_of[record.slide_id]: [] for record in records}
    for slide_id, record in cached.items():
        by_patient.get(patient_of[slide_id], []).append(record)
    standings = run.participants.standings(
        by_patient,
        cached,
        SlideSignatures(feature_set),
        shared_ids=choice.shared_ids,
        by_table=choice.table is not None,
    )
    found = []
    for record in records:
        where = f'slide "{record.slide_id}"'
        standing = standings[patient_of[record.slide_id]]
        if "coords" not in record.shapes:
            raise DataError(f"{where} has no positions for its patches; import it from a file that has coords")
        if not standing.splits:
            raise DataError(f"every model of {run.folder.path} has learnt from {where}, so none may score it")
        slide = select(feature_set, record, settings.patches, Counter())
        if not len(slide.rows):
            raise DataError(f"the run's selection leaves no patch of {where}")
        found.append(SlideToMap(slide, standing))
    return found


def _named(
    run: TrainedRun,
    feature_set: FeatureSet,
    cached: Mapping[str, SlideRecord],
    patient_of: Mapping[str, str],
    unwanted: Mapping[str, str],
    names: Sequence[str],
) -> list[SlideRecord]:
    found: dict[str, SlideRecord] = {}
    for name in names:
        own = [
            slide_id
            for slide_id, record in ({} if name in cached else cached).items()
            if name in (patient_of[slide_id], run.participants.patient_of(record))
        ]
        if not own:
            found[name] = feature_set.record(name)
            if name not in cached:
                raise DataError(f'slide "{name}" is both named and in --leave-out')
            if name in unwanted:
                log.warning('Slide "%s" is drawn, but would be in no bag of this run: %s', name, unwanted[name])
            continue
        left_out = [f'"{slide_id}" ({unwanted[slide_id]})' for slide_id in own if slide_id in unwanted]
        if len(left_out) == len(own):
            raise DataError(
                f"the run takes no slide of patient {name}: {examples(left_out, 3)}; name a slide to draw it"
            )
        if left_out:
            log.info("Not drawn, since the run would not take them: %s", examples(left_out, 3))
        found |= {slide_id: cached[slide_id] for slide_id in own if slide_id not in unwanted}
    return list(found.values())


def map_slide(run: TrainedRun, feature_set: FeatureSet, subject: SlideToMap, resources: Resources) -> PatchHeatmap:
    """Compute a slide's heatmap, by the models that may score its patient."""
    slide = subject.slide
    with open_source(
        feature_set, [Patient(slide.id, (slide,))], run.head, run.manifest.settings.finetuning, resources,
        signatures=SlideSignatures(feature_set),
    ) as source:  # fmt: skip
        values = run.patch_values(source, subject.standing.splits, slide.rows)
    models = counted(len(subject.standing.splits), "model")
    seen = "that may have seen" if subject.standing.origin == "unknown" else "that never saw"
    title = f"{slide.id}\n{run.predicts}; by {models} {seen} this patient"
    rows = np.sort(slide.rows)
    coords = feature_set.coords(slide.id)
    heatmap = run.lay_out(values, coords[rows], slide.record.footprint or grid_step(coords), title)
    return replace(heatmap, slide=CachedSlide(feature_set, slide.record, rows))
