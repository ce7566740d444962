"""A run's folder: its files, whether it is finished, and whether a fit may write to it."""

import json
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from featcache.cache.claims import claim, live_claims
from featcache.cache.folder import folder_at
from featcache.mil.runs.manifest import RunManifest
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.files import replacing
from featcache_stats.common.run_files import (
    CURVES,
    METRICS,
    MODELS,
    OTHER_SLIDES,
    OUTCOMES,
    PREDICTIONS,
    SETTINGS,
    SIGNATURES,
    SLIDES,
    SPLITS,
    read_json,
)

FAMILIARITY = "familiarity.safetensors"
# For each version: the manifest first, and then the mark that the run is finished.
_FILES_OF_VERSION_1 = (SETTINGS, METRICS, PREDICTIONS, OUTCOMES, SPLITS, SLIDES, CURVES)
_FILES = {1: _FILES_OF_VERSION_1, 2: (*_FILES_OF_VERSION_1, OTHER_SLIDES, SIGNATURES, FAMILIARITY)}
_CLAIM_TRIES = 5


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def started(self) -> bool:
        return (self.path / SETTINGS).is_file()

    @property
    def finished(self) -> bool:
        return self.started and (self.path / METRICS).is_file()

    @property
    def whole(self) -> bool:
        """Whether the run is finished and has lost none of its files."""
        if not self.finished:
            return False
        return all(path.is_file() for path in self.files())

    def manifest(self) -> RunManifest:
        """Read the manifest, refusing a folder that holds no run."""
        return RunManifest.read(self.path)

    def is_finetuned(self) -> bool:
        return self.manifest().settings.finetuning.finetune is not None

    def split_digests(self) -> tuple[str, str]:
        """Equal for runs that have the same patients in the same splits."""
        data = self.manifest().data
        return data.patients, data.splits

    def metrics(self) -> dict[str, Any]:
        return read_json(self.path / METRICS)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        with replacing(self.path / name) as partial:
            partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    def model_path(self, number: int) -> Path:
        return self.path / MODELS / f"split-{number:02}.safetensors"

    def files(self) -> list[Path]:
        """List the files that the manifest says are the run's own, whether or not they are there yet."""
        if not self.started:
            return []
        manifest = self.manifest()
        models = map(self.model_path, range(1, manifest.splits + 1))
        return [*(self.path / name for name in _FILES[manifest.format_version]), *models]

    def holds(self, manifest: RunManifest) -> bool:
        """Say whether this very run was started here."""
        return self.started and self.manifest().id == manifest.id

    def check(self, manifest: RunManifest, changes: list[str], *, overwrite: bool) -> None:
        """Refuse a fit that would cost the user anything that they have not given up."""
        if self.path.exists() and not self.path.is_dir():
            raise DataError(f"{self.path} is a file; --out names a folder")
        own = self.files()
        wanted = [self.path / name for name in _FILES[manifest.format_version]]
        wanted += map(self.model_path, range(1, manifest.splits + 1))
        for path in (self.path / MODELS, *own, *wanted):
            if path.is_symlink():
                raise DataError(f"{path} is a link, which featcache neither follows nor replaces; choose another --out")
        if taken := [path.name for path in wanted if path not in own and path.exists()]:
            raise DataError(f"{self.path} has its own {examples(taken)}, which no run wrote; choose another --out")
        has_results = any(path.exists() for path in own[1:])
        if has_results and not overwrite and not self.holds(manifest):
            raise DataError(
                f"{self.path} holds {'a finished' if self.finished else 'an unfinished'} run with other settings or "
                f"data{f' ({examples(changes)})' if changes else ''}; choose another --out, or replace it with "
                "--overwrite"
            )

    @contextmanager
    def claimed(self, manifest: RunManifest) -> Iterator[None]:
        """Keep other fits out of the folder. Jobs that share one run's splits do not hinder each other."""
        folder = folder_at(str(self.path.absolute()))
        for _ in range(_CLAIM_TRIES):
            with claim(folder, manifest.id):
                if set(live_claims(folder).values()) <= {manifest.id}:
                    yield
                    return
            time.sleep(random.uniform(0, 0.1))  # of two fits that saw each other, one now comes first
        raise DataError(f"another fit, with other settings or data, is writing to {self.path}; choose another --out")

    def begin(self, manifest: RunManifest) -> None:
        """Delete an earlier run's files, and start this one. The fit must have passed `check` under its claim."""
        for path in self.files()[1:]:
            path.unlink(missing_ok=True)
        self.write_json(SETTINGS, asdict(manifest))
