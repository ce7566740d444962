"""Making a model that others can use from a run. What goes into it is named here, and nothing else is copied."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import Patient, require_sound
from featcache.mil.data.selection import BagSlide, select
from featcache.mil.runs.anonymous import anonymous_manifest
from featcache.mil.runs.card import RESEARCH_USE, encoder_licence, model_card
from featcache.mil.runs.checkpoints import read_checkpoint, write_checkpoint
from featcache.mil.runs.combined import FinishedComparison
from featcache.mil.runs.development import Development
from featcache.mil.runs.familiarity import BagSampler, Familiarity
from featcache.mil.runs.folder import FAMILIARITY
from featcache.mil.runs.model_folder import CARD, FORMAT, FORMAT_VERSION, RECORD, ModelFolder, checksum
from featcache.mil.runs.run import TrainedRun
from featcache.mil.runs.slide_choice import unpicked_slides
from featcache_stats import __version__
from featcache_stats.common.errors import DataError, counted, examples
from featcache_stats.common.outputs import OutputKind
from featcache_stats.common.spelling import spelled
from featcache_stats.options import TimeUnit

log = logging.getLogger(__name__)

MODEL = OutputKind("part of a packaged model")
FEW_PATIENTS = 50


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What a model holds beside its run."""

    comparison: Path | None = None
    feature_set: FeatureSet | None = None  # with the run's slides, for a run that has no record of their features
    horizons: Sequence[str] = ()
    time_unit: TimeUnit | None = None
    intended_use: str | None = None


def write_model(run: TrainedRun, out: Path, extras: Extras) -> Development:
    """The record is removed first and written last, so that an interrupted command leaves no model."""
    _earlier_files(out)
    comparison = FinishedComparison.read(extras.comparison, run) if extras.comparison else None
    development = _development(run, comparison, extras)
    familiarity = run.familiarity or _familiarity_from(extras.feature_set, run)
    manifest = anonymous_manifest(run)
    metrics = _metrics(run)
    about = {
        "intended_use": extras.intended_use or RESEARCH_USE,
        "encoder_licences": [encoder_licence(recipe.embedding) for recipe in manifest.feature_recipes],
        "comparison": comparison.finding() if comparison else {},
        "tells_unfamiliar": familiarity is not None,
        "featcache_version": __version__,
    }
    card = model_card(manifest, metrics, development, about)
    _warn_of_few_patients(metrics["cohort_patients"], manifest.splits)

    MODEL.remove(out / RECORD, *_earlier_files(out), root=out)
    folder = ModelFolder(out)
    tensors = []
    for number in run.models:
        model = read_checkpoint(run.folder.model_path(number), manifest.id, with_encoder=True)
        tensors.append(folder.model_path(number))
        with MODEL.writing(tensors[-1], root=out) as partial:
            write_checkpoint(
                partial, replace(model, validation_scores=np.empty(0), test_scores=np.empty(0)), manifest.id
            )
    if familiarity:
        tensors.append(out / FAMILIARITY)
        _write(tensors[-1], familiarity.to_bytes(manifest.id))
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "about": about,
        "metrics": metrics,
        "run": asdict(manifest),
        "development": asdict(development),
        "checksums": {path.relative_to(out).as_posix(): checksum(path.read_bytes()) for path in tensors},
    }
    _write(out / CARD, card.encode())
    _write(out / RECORD, (json.dumps(record, indent=1, ensure_ascii=False) + "\n").encode())
    return development


def _warn_of_few_patients(patients: int, splits: int) -> None:
    if patients < FEW_PATIENTS:
        log.warning(
            "The weights and means of a model of only %s can say much about each of them; share it with that in mind",
            counted(patients, "patient"),
        )
    elif splits >= patients:  # each split keeps the mean features of its training patients, which is one equation
        log.warning(
            "With %s for %s, a patient's mean features could be worked out from the splits' means; to share a model, "
            "train one with fewer splits",
            counted(splits, "split"), counted(patients, "patient"),
        )  # fmt: skip


def _write(path: Path, content: bytes) -> None:
    with MODEL.writing(path) as partial:
        partial.write_bytes(content)


def _earlier_files(out: Path) -> list[Path]:
    """Refuse a folder with anything but an earlier model in it, since all of the folder will be handed on."""
    paths = [path for path in sorted(out.rglob("[!.]*")) if path.is_symlink() or not path.is_dir()]
    MODEL.check(out / RECORD, *paths, root=out)
    return paths


def _development(run: TrainedRun, comparison: FinishedComparison | None, extras: Extras) -> Development:
    typed = list(extras.horizons)
    if comparison is None:
        return Development.of_run(run.folder, typed, extras.time_unit)
    reference = comparison.reference
    combined = comparison.locked_model(typed)
    if reference.outcome.time and reference.outcome.time == run.manifest.outcome["time"]:
        alone = Development.of_run(run.folder, typed or comparison.horizons(), extras.time_unit or reference.time_unit)
    elif reference.outcome.time and not run.manifest.outcome["time"]:  # the horizons are the combined model's alone
        alone = run.development
    else:
        alone = Development.of_run(run.folder, typed, extras.time_unit)
    return replace(alone, combined=combined, cut_off=comparison.cut_off())


def _metrics(run: TrainedRun) -> dict[str, Any]:
    metrics = run.folder.metrics()
    trained = run.participants.trained_slides
    return {name: metrics[name] for name in ("metric", "value", "pooled", "patients", "events", "class_shares")} | {
        "cohort_patients": len({patient for patient, _, _ in trained}),
        "slides": len(trained),
        "picked_slides": bool(unpicked_slides(metrics)),
        "warnings": metrics.get("warnings", []),
    }


def _familiarity_from(feature_set: FeatureSet | None, run: TrainedRun) -> Familiarity | None:
    if feature_set is None:
        log.warning(
            spelled("%s has no record of its features, so the model cannot mark unfamiliar slides; give --cache"),
            run.folder.path,
        )
        return None
    cached = {record.fingerprint: record for record in feature_set.records().values()}
    trained = run.participants.trained_slides
    if lacking := [slide_id for _, slide_id, fingerprint in trained if fingerprint not in cached]:
        raise DataError(
            f'set "{feature_set.name}" lacks {counted(len(lacking), "slide")} of the run ({examples(lacking, 3)}); '
            "give the --cache that it was trained on"
        )
    require_sound(feature_set, (cached[fingerprint] for _, _, fingerprint in trained))
    slides: dict[str, list[BagSlide]] = {}
    for patient, _, fingerprint in trained:
        selected = select(feature_set, cached[fingerprint], run.manifest.settings.patches, Counter())
        slides.setdefault(patient, []).append(selected)
    patients = [Patient(patient, tuple(own)) for patient, own in slides.items()]
    sampler = BagSampler(feature_set, patients)
    return Familiarity.fit([sampler.sample(patient) for patient in patients])
