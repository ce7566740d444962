"""Deciding which slides need extracting, without decoding any."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from featcache.cache.origin import Moves
from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.extraction.plan import ALL_PIXELS, EXACT, WHOLE_FILE, Fill, Job, Plan
from featcache.extraction.slide_list import SlideList
from featcache.slides.fingerprint import stored_bytes, whole_hash
from featcache.slides.scale import choose_mpp
from featcache.slides.sources import Source

NAMESAKE = (
    "the cache holds another file under this id, which may have come from another folder; if this is another slide, "
    "give it its own slide_id in a manifest, and if it is a new version of that one, use --replace"
)


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The least that the sets are to hold of every slide."""

    views: int = 0
    keep_pixels: int = 0
    max_patches: int | None = None


class Hit(NamedTuple):
    features: FeatureSet
    record: SlideRecord
    source: Source


@dataclass
class Triage:
    """How a list of slides stands against one plan's sets."""

    plan: Plan
    jobs: list[Job] = field(default_factory=list)
    hits: list[Hit] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    untouched: set[str] = field(default_factory=set)  # failures that say nothing against what is cached under that id
    absent: set[str] = field(default_factory=set)  # slides whose files are gone
    outdated: dict[str, int] = field(default_factory=dict)  # the cutting versions of jobs that older code had cut
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the slides and of all that the sets hold


def triage(slides: SlideList, plan: Plan, wanted: Wanted, *, replace_namesakes: bool = False) -> Triage:
    held = _Held(plan, slides)
    result = Triage(plan, failures=dict(slides.failures), absent={source.slide_id for source in slides.absent})
    for _, records in held.sets:
        result.fingerprints |= {name: record.fingerprint for name, record in records.items() if not record.damage}
    for job in [*slides.jobs, *(Job(source=source, fingerprint="") for source in slides.absent)]:
        if not replace_namesakes and held.has_namesake(job):
            result.failures[job.source.slide_id] = NAMESAKE
            result.untouched.add(job.source.slide_id)
        else:
            _sort_slide(job, held, wanted, result)
    return result


class _Held:
    """What a plan's sets hold."""

    def __init__(self, plan: Plan, slides: SlideList) -> None:
        self._plan = plan
        self._jobs = slides.jobs
        feature_sets = [plan.feature_set(target) for target in plan.targets]
        self.sets = [(features, features.records()) for features in feature_sets]

    def records(self, job: Job) -> list[SlideRecord]:
        return [records[job.source.slide_id] for _, records in self.sets if job.source.slide_id in records]

    def has_namesake(self, job: Job) -> bool:
        """Say whether a set holds another file under the job's id, which this one is not known to have replaced."""
        if self._plan.from_pixels or not job.fingerprint:
            return False
        others = [record for record in self.records(job) if record.fingerprint not in (job.fingerprint, "")]
        return not all(self._replaces(job, record) for record in others)

    def _replaces(self, job: Job, record: SlideRecord) -> bool:
        is_repair = record.unreadable > 0 and stored_bytes(record.fingerprint) == stored_bytes(job.fingerprint)
        return is_repair or self._moves.is_in_place_of(record.origin, job.source.path)

    def obstacle(self, slide_id: str, fills: list[Fill]) -> str | None:
        """Say why a slide could not be written, before it is embedded in vain."""
        names = {fill.name for fill in fills}
        obstacles = (features.obstacle(slide_id) for features, _ in self.sets if features.name in names)
        return next(filter(None, obstacles), None)

    @cached_property
    def _moves(self) -> Moves:
        pairs = ((record, job) for job in self._jobs for record in self.records(job))
        return Moves((record.origin, job.source.path) for record, job in pairs if record.fingerprint == job.fingerprint)


def _sort_slide(job: Job, held: _Held, wanted: Wanted, result: Triage) -> None:
    """Enter one slide among the hits, the jobs or the failures."""
    slide_id = job.source.slide_id
    at_hand = bool(job.fingerprint)
    fills = []
    for features, records in held.sets:
        record = records.get(slide_id)
        if record is None:
            fills.append(Fill(name=features.name, **vars(wanted)))
            continue
        is_same = _is_same_slide(record, job, result.plan)
        is_enough = is_same and _is_enough(record, wanted)
        is_outdated = record.outdated and at_hand and not result.plan.from_pixels
        if is_enough and not is_outdated:
            result.hits.append(Hit(features, record, job.source))
            continue
        fill = _without_loss(features.name, wanted, record)
        if is_outdated:
            result.outdated[slide_id] = record.cutting_version
            fill = replace(fill, renews=record.source if is_enough else None)
        elif is_same and record.partial and _has_views_and_pixels(record, fill.views, fill.keep_pixels):
            fill = replace(fill, extends=record.source)
        fills.append(fill)
    if at_hand:
        result.fingerprints[slide_id] = job.fingerprint
        if obstacle := held.obstacle(slide_id, fills):
            result.failures[slide_id] = obstacle
        elif fills:
            result.jobs.append(replace(job, source=_with_patient(job.source, held.records(job)), fills=tuple(fills)))
    elif fills:
        result.failures[slide_id] = f"there is no file {job.source.path.name}; correct its path in the manifest"
        if held.records(job):
            result.untouched.add(slide_id)


def _is_same_slide(record: SlideRecord, job: Job, plan: Plan) -> bool:
    """Say whether the record was made from what the job would read. A file that is gone is taken to be unchanged."""
    if record.damage or job.fingerprint not in (record.fingerprint, ""):
        return False
    if plan.precision == "float32" and record.precision != "float32" and EXACT not in record.inputs:
        return False
    if plan.from_pixels:
        return job.inputs == _without(record.inputs, EXACT) and job.source.mpp == record.mpp
    mpp = choose_mpp(listed=job.source.mpp, own=record.inputs.get("own_mpp"), fallback=plan.slide_mpp)
    if mpp not in (record.mpp, None) or not job.inputs.items() <= record.inputs.items():
        return False
    # A fingerprint reads only a sample of the file, and would miss the repair of a few tiles.
    had_corrupt_tiles = WHOLE_FILE in record.inputs
    return not (had_corrupt_tiles and job.fingerprint) or record.inputs[WHOLE_FILE] == whole_hash(job.source.files)


def _without(inputs: Mapping[str, object], key: str) -> dict[str, object]:
    return {name: value for name, value in inputs.items() if name != key}


def _is_enough(record: SlideRecord, wanted: Wanted) -> bool:
    has_patches = _larger_sample(record.max_patches, wanted.max_patches) == record.max_patches
    return has_patches and _has_views_and_pixels(record, wanted.views, wanted.keep_pixels)


def _has_views_and_pixels(record: SlideRecord, views: int, keep_pixels: int) -> bool:
    return record.views >= views and record.kept_pixels >= min(keep_pixels, record.patches)


def _larger_sample(first: int | None, second: int | None) -> int | None:
    """None stands for all patches."""
    return None if first is None or second is None else max(first, second)


def _without_loss(name: str, wanted: Wanted, earlier: SlideRecord) -> Fill:
    """A slide that is done again loses no patches, views or pixels that it had."""
    kept = earlier.keep_pixels or (ALL_PIXELS if earlier.kept_pixels == earlier.patches > 0 else earlier.kept_pixels)
    return Fill(
        name=name,
        views=max(wanted.views, earlier.views),
        keep_pixels=max(wanted.keep_pixels, kept),
        max_patches=_larger_sample(earlier.max_patches, wanted.max_patches) if earlier.shapes else wanted.max_patches,
    )


def _with_patient(source: Source, earlier: list[SlideRecord]) -> Source:
    """A slide keeps its patient unless a manifest gives it another."""
    patients = [record.patient_id for record in earlier if record.patient_id]
    return replace(source, patient_id=patients[0]) if patients and not source.listed else source
