"""The step of a study that imports another tool's features. Like extraction, it does without files that are gone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featcache.cache.store import Cache
from featcache.commands.import_features import ImportOptions, import_features
from featcache.study.result import NEW
from featcache.study.stamps import Stamp, plain_options
from featcache.study.steps import Step, call
from featcache_stats.common.errors import DataError, counted, examples


@dataclass(frozen=True, eq=False)
class Import(Step):
    options: ImportOptions
    stamp: Stamp

    kind = "import"

    @property
    def output(self) -> Path:
        return self.stamp.path

    def _is_cached(self) -> bool:
        cache = Cache(self.options.cache)
        return self.options.name in cache.set_names() and bool(cache.open_set(self.options.name).records())

    def check(self) -> None:
        if not (Path(self.options.folder).is_dir() or self._is_cached()):
            raise DataError(f"import: there is no folder {self.options.folder}")

    def _inputs(self) -> dict[str, Any]:
        """Files are known by size and time, since reading them all would cost as much as importing them."""
        folder = Path(self.options.folder)
        files = {path.relative_to(folder).as_posix(): path.stat() for path in folder.rglob("[!.]*") if path.is_file()}
        cached = Cache(self.options.cache).open_set(self.options.name).records()
        return {
            **plain_options(self.options),
            "the files": {name: [status.st_size, status.st_mtime_ns] for name, status in files.items()},
            "the cache": {slide_id: record.fingerprint for slide_id, record in cached.items()},
        }

    def reasons(self) -> list[str]:
        if not self._is_cached():
            return [NEW]
        return self.stamp.changed_inputs(self._inputs()) if Path(self.options.folder).is_dir() else []

    def run(self) -> str | None:
        self.stamp.check()
        failures = call(import_features, self.options).failures
        if failures:
            return f"{counted(len(failures), 'file')} failed ({examples(failures, 3)}); the rest went on"
        self.stamp.write(self._inputs(), (), {})
        return None

    def unusable(self, set_name: str) -> set[str]:
        if set_name != self.options.name:
            return set()
        features = Cache(self.options.cache).open_set(set_name)
        return set(features.failures()) & features.records().keys()
