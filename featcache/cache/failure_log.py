"""Why each slide of a set last failed, kept for `featcache info` in a small file for each slide."""

import json
from contextlib import suppress

from featcache.cache.folder import Folder
from featcache.cache.names import is_valid_name

FAILURES = ".failures"


class FailureLog:
    """A file here that holds anything but a cause is a user's, and is neither replaced nor deleted."""

    def __init__(self, cache: Folder, set_name: str) -> None:
        self._all_sets = cache / FAILURES
        self._folder = self._all_sets / set_name

    def causes(self) -> dict[str, str]:
        names = list(filter(is_valid_name, self._folder.names()))
        causes = zip(names, map(_cause, self._folder.read_all(names)), strict=True)
        return {name: cause for name, cause in causes if cause is not None}

    def add(self, slide_id: str, cause: str) -> None:
        """The cause must name no folder, since folder names can identify a patient."""
        if self._may_change(slide_id):
            self._folder.write_json(slide_id, cause)

    def clear(self, slide_id: str) -> None:
        if self._folder.read(slide_id) is not None and self._may_change(slide_id):
            self._folder.delete(slide_id)
            self._folder.remove_if_empty()
            self._all_sets.remove_if_empty()

    def _may_change(self, slide_id: str) -> bool:
        if not is_valid_name(slide_id) or (self._folder / slide_id).link_on_the_way():
            return False
        stored = self._folder.read(slide_id)
        return not stored or _cause(stored) is not None


def _cause(stored: bytes | None) -> str | None:
    with suppress(ValueError):
        if isinstance(cause := json.loads(stored or b""), str):
            return cause
    return None
