"""A run's folder: its files, whether it is finished, and whether a fit may write to it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featcache.cache.recipe import Recipe, differences
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.files import replacing
from featcache_stats.common.run_files import CURVES, METRICS, MODELS, OUTCOMES, PREDICTIONS, SETTINGS, SLIDES, SPLITS

FORMAT_VERSION = 1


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
        return all(each.is_file() for each in self.files()) and len(self._models()) == self.settings()["splits"]

    def model_path(self, number: int) -> Path:
        return self.path / MODELS / f"split-{number:02}.safetensors"

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError):
            raise DataError(f"{self.path / name} is damaged, or is not featcache's; use another folder") from None

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        with replacing(self.path / name) as partial:
            partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    def settings(self) -> dict[str, Any]:
        """Read the settings, refusing a folder that holds no run or one in another format."""
        if not self.started:
            inner = sorted(each.parent for each in self.path.glob(f"*/{SETTINGS}"))
            advice = f"name one of {examples(inner)}" if inner else "give a folder written by featcache fit-mil"
            raise DataError(f"{self.path} is not a run; {advice}")
        settings = self.read_json(SETTINGS)
        if not {"format_version", "predicts"} <= settings.keys():
            raise DataError(f"{self.path / SETTINGS} is not featcache's; use another folder")
        if (version := settings["format_version"]) != FORMAT_VERSION:
            raise DataError(f"{self.path} has format version {version}, not {FORMAT_VERSION}; upgrade featcache")
        return settings

    def recipe(self) -> Recipe:
        """The recipe of the features that the run was trained on."""
        return Recipe.from_json(self.settings()["recipe"])

    def is_finetuned(self) -> bool:
        return bool(self.settings()["options"].get("finetune"))

    def split_digests(self) -> tuple[str, str]:
        """Equal for runs that have the same patients in the same splits."""
        data = self.settings()["data"]
        return data["patients"], data["splits"]

    def metrics(self) -> dict[str, Any]:
        return self.read_json(METRICS)

    def changes(self, settings: Mapping[str, Any]) -> list[str]:
        """Say how a fit with these settings differs from the one that was started here."""
        stored = self.settings()
        data = [f"other {name}" for name, value in settings["data"].items() if stored["data"].get(name) != value]
        options = differences(stored["options"], settings["options"])
        return [*options, *data] or differences(stored, settings)

    def check(self, settings: Mapping[str, Any], *, overwrite: bool) -> None:
        """Refuse a fit that would cost the user anything that they have not given up."""
        if self.path.exists() and not self.path.is_dir():
            raise DataError(f"{self.path} is a file; --out names a folder")
        if not self.started:
            if taken := [each.name for each in self.files() if each.exists()]:
                raise DataError(f"{self.path} is not a run, but has its own {examples(taken)}; choose another --out")
        elif (changes := self.changes(settings)) and not overwrite and (self.finished or self._models()):
            raise DataError(
                f"{self.path} holds {'a finished' if self.finished else 'an unfinished'} run with other settings or "
                f"data ({examples(changes)}); choose another --out, or replace it with --overwrite"
            )

    def resumes(self, settings: Mapping[str, Any]) -> bool:
        """Say whether the folder holds this very run, unfinished or with files missing."""
        return self.started and not self.whole and not self.changes(settings)

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Make this the folder of a fit that passed `check`. Unless it resumes, an earlier run's files are deleted."""
        if not self.resumes(settings):
            for each in self.files()[1:] if self.started else ():
                each.unlink(missing_ok=True)
            self.write_json(SETTINGS, settings)

    def files(self) -> list[Path]:
        """List the run's own files: the settings first, and then the mark that it is finished."""
        names = (SETTINGS, METRICS, PREDICTIONS, OUTCOMES, SPLITS, SLIDES, CURVES)
        return [*(self.path / name for name in names), *self._models()]

    def _models(self) -> list[Path]:
        return [each for each in (self.path / MODELS).glob("*") if re.fullmatch(r"split-\d+\.safetensors", each.name)]
