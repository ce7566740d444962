"""The slides that the user named, each with its fingerprint and its region file, whatever the cache holds."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from featcache.cache.names import NAME_RULE, is_valid_name
from featcache.cache.store import FeatureSet
from featcache.extraction.plan import EXACT, Job
from featcache.slides.fingerprint import fingerprint
from featcache.slides.sources import Source
from featcache_stats.common.errors import DataError, SlideError, UsageError, examples
from featcache_stats.common.options import read_share

REGION_SUFFIXES = (".geojson", ".json", ".xml", ".png", ".tif", ".tiff")
_THREADS = 8  # for network file systems, where each read waits


@dataclass(frozen=True)
class SlideList:
    jobs: list[Job] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    absent: list[Source] = field(default_factory=list)  # listed in a manifest, but their files are gone


def list_slides(everything: Sequence[Source], *, regions: Path | None = None, shard: str | None = None) -> SlideList:
    region_files = _region_files(regions, everything) if regions else None
    sources = _shard(everything, shard)
    slides = SlideList()
    with ThreadPoolExecutor(_THREADS) as pool:
        for source, found in zip(sources, pool.map(partial(_inspect, region_files), sources), strict=True):
            if isinstance(found, Job):
                slides.jobs.append(found)
            elif found is None:
                slides.absent.append(source)
            else:
                slides.failures[source.slide_id] = found
    return slides


def list_kept_pixels(features: FeatureSet, *, shard: str | None = None) -> SlideList:
    """List the slides of a set, to embed the pixels that it keeps."""
    records = features.records()
    if not any(record.kept_pixels for record in records.values()):
        raise DataError(f'set "{features.name}" keeps no pixels; extract it with --keep-pixels')
    sources = [
        Source(slide_id, Path(), patient_id=record.patient_id, mpp=record.mpp, listed=True)
        for slide_id, record in records.items()
    ]
    slides = SlideList()
    for source in _shard(sources, shard):
        record = records[source.slide_id]
        if record.damage or not record.kept_pixels:
            cause = "is damaged" if record.damage else "has no pixels"
            slides.failures[source.slide_id] = f'it {cause} in "{features.name}"; extract it with --keep-pixels'
            continue
        inputs = {**record.inputs, "kept_pixels": record.kept_pixels}
        inputs.pop(EXACT, None)
        if record.partial:
            inputs["kept_from_sample"] = record.max_patches  # a larger sample keeps as many pixels, but others
        slides.jobs.append(Job(source=source, fingerprint=record.fingerprint, inputs=inputs))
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
        if source.fault:
            raise SlideError(source.fault)
        if not source.path.is_file():
            return None
        job = Job(source=source, fingerprint=fingerprint(source.files), inputs={"regions": None})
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
