"""Where a slide's file lay, kept so that a namesake from another folder is not taken for a new version of it.

Folders' names can identify patients, so the cache holds only a 16-bit checksum of each. That tells two folders apart
in all but 1 of 65,536 cases, and fits too many names to give one back.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


def origin_of(path: Path) -> str:
    """Return the checksums of the file's folder and of its name, as in `3fa2/09c1`."""
    real = path.resolve()
    return "/".join(hashlib.sha256(os.fsencode(part)).hexdigest()[:4] for part in (real.parent, real.name))


class Moves:
    """Which folders have become which, as shown by cached slides that were found unchanged in another folder."""

    def __init__(self, unchanged: Iterable[tuple[str | None, Path]]) -> None:
        self._moves = {(_folder(origin), _folder(origin_of(path))) for origin, path in unchanged if origin}

    def is_in_place_of(self, origin: str | None, path: Path) -> bool:
        """Say whether `path` is where the file of this origin lay, or where that has been moved to."""
        if origin is None:
            return False
        folder, name = origin_of(path).split("/")
        return origin == f"{folder}/{name}" or (origin.endswith(name) and (_folder(origin), folder) in self._moves)


def _folder(origin: str) -> str:
    return origin.partition("/")[0]
