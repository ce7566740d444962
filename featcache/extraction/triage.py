"""Deciding which slides need extracting, without decoding any."""

import hashlib
import logging
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from featcache.cache.slide import SlideRecord
from featcache.cache.store import NAME_RULE, Cache, FeatureSet, is_valid_name
from featcache.commands.extract import ExtractOptions
from featcache.extraction.plan import Job, Plan
from featcache.slides.fingerprint import fingerprint
from featcache.slides.scale import choose_mpp
from featcache.slides.sources import Source, find_slides
from featcache_stats.common.errors import DataError, SlideError, UsageError, counted, examples
from featcache_stats.common.options import read_share

REGION_SUFFIXES = (".geojson", ".json", ".png", ".tif", ".tiff")
_THREADS = 8  # for network file systems, where each read waits

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideList:
    """The slides that the user named, whatever the cache holds."""

    jobs: list[Job]
    failures: dict[str, str] = field(default_factory=dict)
    absent: list[Source] = field(default_factory=list)  # listed in a manifest, but their files are gone


@dataclass
class Triage:
    """How a slides stands against one plan's sets."""

    jobs: list[Job] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    hits: list[tuple[FeatureSet, SlideRecord, Source]] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the slides and of all that the sets hold


def list_slides(options: ExtractOptions) -> SlideList:
    if options.from_pixels:
        return _slides_with_pixels(options)
    everything = find_slides(options.slides)
    regions = _region_files(Path(options.regions), everything) if options.regions else None
    sources = _shard(everything, options.shard)
    slides = SlideList([])
    with ThreadPoolExecutor(_THREADS) as pool:
        for source, found in zip(sources, pool.map(partial(_inspect, regions), sources), strict=True):
            if isinstance(found, Job):
                slides.jobs.append(found)
            elif found is None:
                slides.absent.append(source)
            else:
                slides.failures[source.slide_id] = found
    return slides


def _shard(sources: Sequence[Source], shard: str | None) -> Sequence[Source]:
    index, count = read_share("shard", shard, first=0)
    return sources[(index - 1) % count :: count]


def _region_files(path: Path, sources: Sequence[Source]) -> dict[str, list[Path]]:
    if not path.exists():
        raise DataError(f"--regions {path}: no such file or folder")
    if not path.is_dir():
        if len(sources) > 1:
            raise UsageError("--regions names one file, but there are several slides; give a folder with one for each")
        return {source.slide_id: [path.absolute()] for source in sources}
    # QuPath names an export after the slide's file, with or without its extension.
    owners = {source.path.name: source.slide_id for source in sources}
    found = defaultdict(list)
    for file in sorted(path.absolute().iterdir()):
        if file.suffix.lower() in REGION_SUFFIXES:
            found[owners.get(file.stem) or unicodedata.normalize("NFC", file.stem)].append(file)
    return found


def _inspect(regions: Mapping[str, list[Path]] | None, source: Source) -> Job | str | None:
    """Return the slide's job, or why it cannot have one, or None if its file is gone."""
    try:
        if not is_valid_name(source.slide_id):
            raise SlideError(f"its id {NAME_RULE}")
        if not source.path.is_file():
            return None
        job = Job(source=source, fingerprint=fingerprint([source.path, *source.parts]), inputs={"regions": None})
        if regions is None:
            return job
        if len(files := regions.get(source.slide_id, [])) != 1:
            found = examples(file.name for file in files) or "none"
            raise SlideError(f"--regions needs one file for it, such as {source.slide_id}.geojson, and has {found}")
        return replace(job, regions=files[0], inputs={"regions": hashlib.sha256(files[0].read_bytes()).hexdigest()})
    except SlideError as error:
        return str(error)
    except OSError as error:
        return f"it cannot be read ({error.strerror})"


def _slides_with_pixels(options: ExtractOptions) -> SlideList:
    records = Cache(options.cache).open_set(options.from_pixels).records()
    if not any(record.kept_pixels for record in records.values()):
        raise DataError(f'set "{options.from_pixels}" keeps no pixels; extract it with --keep-pixels')
    sources = [Source(each, Path(), patient_id=records[each].patient_id, listed=True) for each in records]
    slides = SlideList([])
    for source in _shard(sources, options.shard):
        record = records[source.slide_id]
        if record.damage or not record.kept_pixels:
            cause = "is damaged" if record.damage else "has no pixels"
            slides.failures[source.slide_id] = f'it {cause} in "{options.from_pixels}"; extract it with --keep-pixels'
        else:
            inputs = {**record.inputs, "kept_pixels": record.kept_pixels}
            slides.jobs.append(
                Job(source=replace(source, mpp=record.mpp), fingerprint=record.fingerprint, inputs=inputs)
            )
    return slides


def triage(slides: SlideList, plan: Plan, options: ExtractOptions) -> Triage:
    keep_pixels = sys.maxsize if options.keep_pixels == "all" else int(options.keep_pixels or 0)
    sets = [plan.feature_set(target) for target in plan.targets]
    held = [(features, features.records()) for features in sets]
    result = Triage(failures=dict(slides.failures))
    for _, records in held:
        result.fingerprints |= {each: record.fingerprint for each, record in records.items() if not record.damage}
    gone = [Job(source=source, fingerprint="") for source in slides.absent]
    for job in [*slides.jobs, *gone]:
        job = replace(job, views=options.views, keep_pixels=keep_pixels)
        slide_id = job.source.slide_id
        for features, records in held:
            record = records.get(slide_id)
            if record and _is_current(record, job, plan.slide_mpp):
                result.hits.append((features, record, job.source))
            else:
                job = _adding(job, features.name, record)
        if job.fingerprint:
            result.fingerprints[slide_id] = job.fingerprint
            result.jobs += [job] if job.sets else []
        elif job.sets:
            result.failures[slide_id] = f"there is no file {job.source.path.name}; correct its path in the manifest"
    if kept := [source.slide_id for source in slides.absent if source.slide_id not in result.failures]:
        log.info("Cached, though the files are gone: %s (%s)", counted(len(kept), "slide"), examples(kept))
    return result


def _is_current(record: SlideRecord, job: Job, slide_mpp: float | None) -> bool:
    """A slide whose file is gone has no fingerprint, and is taken to be unchanged."""
    mpp = choose_mpp(listed=job.source.mpp, own=record.inputs.get("own_mpp"), fallback=slide_mpp)
    return (
        not record.damage
        and job.fingerprint in (record.fingerprint, "")
        and mpp in (record.mpp, None)
        and job.inputs.items() <= record.inputs.items()
        and record.views >= job.views
        and record.kept_pixels >= min(job.keep_pixels, record.patches)
    )


def _adding(job: Job, name: str, earlier: SlideRecord | None) -> Job:
    """Add a set to a job. A slide that is done again loses no views, pixels or patient that it had."""
    job = replace(job, sets=(*job.sets, name))
    if earlier is None:
        return job
    source = job.source if job.source.listed else replace(job.source, patient_id=earlier.patient_id)
    kept = sys.maxsize if earlier.kept_pixels == earlier.patches > 0 else earlier.kept_pixels
    return replace(job, source=source, views=max(job.views, earlier.views), keep_pixels=max(job.keep_pixels, kept))


def find_duplicates(fingerprints: Mapping[str, str], among: Iterable[str]) -> list[tuple[str, ...]]:
    """Group the ids that are one file, where any of them is `among` those named."""
    groups = defaultdict(list)
    for slide_id, content in sorted(fingerprints.items()):
        groups[content].append(slide_id)
    named = set(among)
    return [tuple(ids) for ids in groups.values() if len(ids) > 1 and not named.isdisjoint(ids)]
