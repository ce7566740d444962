"""Stamps: what a finished step was made from, by which the next run knows whether it is out of date."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from featcache.cache.recipe import digest
from featcache.study.result import NEW
from featcache_stats.clinical.files import file_and_sheet
from featcache_stats.clinical.gdc import VISITS_FILE
from featcache_stats.common.options import Location, Options
from featcache_stats.common.outputs import OutputKind, head_matches

_STAMP = OutputKind("a study's stamp", recognise=head_matches(r'\{"inputs": \{'))


def content_hash(location: Location) -> str | None:
    """Hash a file, or the files directly inside a folder; what is not there gives None."""
    path = Path(location)
    if path.is_dir():
        return digest({file.name: content_hash(file) for file in path.glob("[!.]*") if file.is_file()})
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def table_hashes(tables: Collection[Location]) -> list[str | None]:
    """Hash clinical tables, with the sheet that is read and the file of visits that a GDC export brings along."""
    hashes = []
    for table in tables:
        file, sheet = file_and_sheet(table)
        hashes.append(content_hash(file))
        hashes += filter(None, [sheet, content_hash(file.with_name(VISITS_FILE))])
    return hashes


def plain_options(options: Options) -> dict[str, Any]:
    """The options that are not paths, since a study that is moved stays up to date."""
    return {option.name: getattr(options, option.name) for option in fields(options) if not option.metadata["path"]}


@dataclass(frozen=True)
class Stamp:
    output: Path  # a file or a folder

    @property
    def path(self) -> Path:
        return self.output.with_name(f".{self.output.name}.stamp")

    def _stored(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return {}

    @property
    def facts(self) -> dict[str, Any]:
        """What the step found, for the study's page."""
        return dict(self._stored().get("facts", {}))

    def changes(self, inputs: Mapping[str, Any], unstated: Collection[str] = ()) -> list[str]:
        """Say what has changed, among the inputs or else in the output."""
        if not self.output.exists():
            return [NEW]
        if changed := self.changed_inputs(inputs, unstated):
            return changed
        return [] if self._stored()["output"] == content_hash(self.output) else ["its files were altered"]

    def changed_inputs(self, inputs: Mapping[str, Any], unstated: Collection[str] = ()) -> list[str]:
        """Of the options left `unstated`, only those count that were stated last time."""
        stored = self._stored()
        if "inputs" not in stored:
            return [NEW]
        # The first stamps did not list what was left unstated, so all that they hold may have been stated.
        stated_before = stored["inputs"].keys() - set(stored.get("unstated", ()))
        compared = (name for name in inputs if name not in unstated or name in stated_before)
        return [f"{name} changed" for name in compared if stored["inputs"].get(name) != digest(inputs[name])]

    def check(self) -> None:
        _STAMP.check(self.path)

    def write(self, inputs: Mapping[str, Any], unstated: Collection[str], facts: Mapping[str, Any]) -> None:
        hashes = {name: digest(value) for name, value in inputs.items()}
        stamp = {"inputs": hashes, "unstated": sorted(unstated), "output": content_hash(self.output), "facts": facts}
        with _STAMP.writing(self.path) as partial:
            partial.write_text(json.dumps(stamp))
