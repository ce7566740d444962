"""Output files that replace only what featcache can prove that it wrote, and never follow a link.

The proof is a receipt: a line in a hidden file of the same folder, with hashes of the file's name, kind and content.
The output itself is left as any other program expects it. Receipts are only appended, each before its file appears,
so neither a killed command nor two at once can leave an output without one.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from featcache_stats.common.errors import DataError
from featcache_stats.common.files import replacing

RECEIPTS = ".featcache-outputs"
HEAD_BYTES = 16 << 10


def head_matches(pattern: str) -> Callable[[Path], bool]:
    """Make a test of whether a file's first 16 kB start with the regular expression, whose dot takes newlines."""
    expression = re.compile(pattern.encode(), re.DOTALL)

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return expression.match(file.read(HEAD_BYTES)) is not None

    return matches


def _text_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _receipts(folder: Path) -> str:
    try:
        return (folder / RECEIPTS).read_text(errors="replace")
    except (FileNotFoundError, PermissionError):
        return ""


def _add_receipt(output: Path, receipt: str) -> None:
    folder = output.parent
    if (folder / RECEIPTS).is_symlink() or (output.exists() and receipt in _receipts(folder)):
        return
    # In a shared folder the receipts may be a colleague's. The output is then written, but not replaced later.
    with suppress(PermissionError), (folder / RECEIPTS).open("a") as file:
        file.write(receipt + "\n")


@dataclass(frozen=True)
class OutputKind:
    """A kind of output file, which replaces only an unchanged file of the same kind.

    In each method, `root` is the folder that the user named, if `path` lies deeper inside it: that folder may be a
    link, and those between it and `path` may not.
    """

    name: str
    """As in "a heatmap". It is shown in messages and hashed into receipts, so it must stay as it is."""

    recognise: Callable[[Path], bool] | None = None
    """Tells from its content that a file without a receipt is of this kind, as those of version 0.1 are."""

    keeps_receipts: bool = True
    """False for a format that holds a checksum of its own, which `recognise` then checks."""

    def _receipt(self, path: Path, content: Path) -> str:
        return f"{_text_hash(path.name)} {_text_hash(self.name)} {_content_hash(content)}"

    def obstacle(self, path: Path, *, root: Path | None = None) -> str | None:
        """Say why `path` may not be written, or give None if it may."""
        between = [] if root is None else [root / inner for inner in path.relative_to(root).parents[:-1]]
        for step in [*between, path]:
            if step.is_symlink():
                return f"{step} is a link, which featcache neither follows nor replaces"
        nearest = next((parent for parent in path.parents if parent.exists()), None)
        if nearest is not None and not nearest.is_dir():
            return f"{nearest} is a file, not a folder"
        if not path.exists():
            return None
        if not path.is_file():
            return f"{path} is a folder, not a file" if path.is_dir() else f"{path} is not a plain file"
        receipts = _receipts(path.parent)
        if f"{_text_hash(path.name)} {_text_hash(self.name)} " in receipts:
            unchanged = self._receipt(path, path) in receipts
            return None if unchanged else f"{path} has been changed since featcache wrote it"
        if _text_hash(path.name) not in receipts and self.recognise and self.recognise(path):
            return None
        return f"{path} exists and is not known to be {self.name} that featcache wrote"

    def check(self, *paths: Path, root: Path | None = None) -> None:
        """Refuse unless every path may be written. Call it before the work, so that a refusal costs nothing."""
        for path in paths:
            if obstacle := self.obstacle(path, root=root):
                raise DataError(f"{obstacle}; move it away, or write somewhere else")

    @contextmanager
    def writing(self, path: Path, *, root: Path | None = None) -> Iterator[Path]:
        """Yield a temporary path, which becomes `path` if the block succeeds."""
        self.check(path, root=root)
        with replacing(path) as partial:
            yield partial
            self.check(path, root=root)  # the block may have taken long
            if self.keeps_receipts:
                _add_receipt(path, self._receipt(path, partial))

    def remove(self, *paths: Path, root: Path | None = None) -> None:
        """Delete those of the paths that are unchanged files of this kind, and leave the others."""
        for path in paths:
            if self.obstacle(path, root=root) is None:
                path.unlink(missing_ok=True)
