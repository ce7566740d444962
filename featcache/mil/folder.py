"""Moved."""

from typing import Any

from featcache.mil.runs import folder
from featcache_stats.common.run_files import read_json, read_manifest


class RunFolder(folder.RunFolder):
    def read_json(self, name: str) -> dict[str, Any]:
        return read_json(self.path / name)

    def settings(self) -> dict[str, Any]:
        return read_manifest(self.path)
