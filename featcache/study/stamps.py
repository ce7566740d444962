"""Stamps: what a finished step was made from, by which the next run knows whether it is out of date."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from featcache.cache.recipe import digest
from featcache_stats.common.files import replacing
from featcache_stats.common.options import Location, Options


def content_hash(location: Location) -> str | None:
    """Hash a file, or the files directly inside a folder; what is not there gives None."""
    path = Path(location)
    if path.is_dir():
        return digest({each.name: content_hash(each) for each in path.glob("[!.]*") if each.is_file()})
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plain_options(options: Options) -> dict[str, Any]:
    """The options that are not paths, since a study that is moved stays up to date."""
    return {each.name: getattr(options, each.name) for each in fields(options) if not each.metadata["path"]}


@dataclass(frozen=True)
class Stamp:
    output: Path  # a file or a folder

    @property
    def path(self) -> Path:
        return self.output.with_name(f".{self.output.name}.stamp")

    def _stored(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    @property
    def summary(self) -> str:
        return str(self._stored().get("summary", ""))

    def changes(self, inputs: Mapping[str, Any]) -> list[str]:
        stored = self._stored()
        if not stored or not self.output.exists():
            return ["it has not been made"]
        changed = [f"{name} changed" for name, value in inputs.items() if stored["inputs"].get(name) != digest(value)]
        return changed or ([] if stored["output"] == content_hash(self.output) else ["its files were altered"])

    def write(self, inputs: Mapping[str, Any], summary: str) -> None:
        hashes = {name: digest(value) for name, value in inputs.items()}
        with replacing(self.path) as partial:
            partial.write_text(json.dumps({"inputs": hashes, "output": content_hash(self.output), "summary": summary}))
