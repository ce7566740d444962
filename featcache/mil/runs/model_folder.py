"""A packaged model's folder: model.json, a card, and tensors. Reading it imports no torch."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from featcache.mil.runs.folder import RunFolder
from featcache.mil.runs.manifest import RunManifest
from featcache_stats.common.errors import DataError
from featcache_stats.common.run_files import read_json

T = TypeVar("T")

FORMAT = "featcache model"
FORMAT_VERSION = 1
RECORD = "model.json"  # written last
CARD = "README.md"
WEIGHTS = "weights"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ModelFolder(RunFolder):
    """It answers as a run's folder does, from the parts of its record."""

    @cached_property
    def record(self) -> dict[str, Any]:
        record = read_json(self.path / RECORD)
        if record.get("format") != FORMAT:
            raise DataError(f"{self.path / RECORD} is not featcache's; give a folder written by featcache package")
        if (version := record.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise DataError(
                f"{self.path} has format version {version}, not {FORMAT_VERSION} or lower; upgrade featcache"
            )
        return record

    def part(self, name: str, kind: type[T]) -> T:
        try:
            return TypeAdapter(kind).validate_python(self.record[name])
        except (ValidationError, KeyError):
            raise DataError(f"{self.path / RECORD} is damaged; copy the model again") from None

    def manifest(self) -> RunManifest:
        return self.part("run", RunManifest)

    def metrics(self) -> dict[str, Any]:
        return self.part("metrics", dict[str, Any]) | {"excluded_slides": {}}

    def model_path(self, number: int) -> Path:
        return self.path / WEIGHTS / f"split-{number:02}.safetensors"

    def verify(self) -> None:
        """Refuse tensors that are not those that were packaged."""
        for name, expected in self.part("checksums", dict[str, str]).items():
            path = self.path / name
            inside = path.parent in (self.path, self.path / WEIGHTS)
            if not (inside and path.is_file() and checksum(path.read_bytes()) == expected):
                raise DataError(f"{path} is missing or damaged; copy the model again")


def folder_of(path: Path) -> RunFolder:
    """Take a path for a packaged model's folder if it is one, and otherwise for a run's."""
    if path.name == RECORD and path.is_file():
        path = path.parent
    return ModelFolder(path) if (path / RECORD).is_file() else RunFolder(path)
