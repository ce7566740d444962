"""A folder of the cache, on a disk or in object storage. Each write is whole or not at all."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem, filesystem

from featcache_stats.errors import DataError, UsageError, require_extra
from featcache_stats.files import replacing


def _object_store(url: str) -> AbstractFileSystem:
    parts = urlsplit(url)
    if parts.scheme != "s3":
        raise UsageError(f"a cache is a folder or an s3:// URL, not a {parts.scheme}:// URL")
    if "@" in url or parts.query:
        raise UsageError("give the cache as s3://BUCKET/PATH, and credentials in the environment or ~/.aws")
    require_extra("s3fs", extra="s3", purpose="a cache in object storage")
    from botocore.exceptions import BotoCoreError

    try:
        store = filesystem("s3", use_listings_cache=False)  # other jobs write to it too
        store.call_s3("list_objects_v2", Bucket=parts.netloc, Prefix=parts.path.lstrip("/"), MaxKeys=1)
    except (BotoCoreError, OSError) as error:
        raise DataError(f"{url}: {error}; check the bucket, the credentials and AWS_ENDPOINT_URL") from None
    return store


@dataclass(frozen=True)
class Folder:
    """Only calls that take a name literally are used here: others would read the brackets in an id as a pattern."""

    fs: AbstractFileSystem
    path: str
    local: bool

    @classmethod
    def at(cls, location: str) -> Self:
        if "://" in location:
            return cls(_object_store(location), location.partition("://")[2].rstrip("/"), local=False)
        return cls(filesystem("file"), Path(location).expanduser().resolve().as_posix(), local=True)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.fs, f"{self.path}/{name}", self.local)

    def names(self) -> list[str]:
        """List the files and folders directly inside, in order."""
        try:
            found = os.listdir(self.path) if self.local else self.fs.ls(self.path, detail=False)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in found if path.rstrip("/") != self.path)

    def files(self) -> dict[str, float]:
        """Map the relative name of each file at any depth to the time of its last change."""
        found = self.fs.find(self.path, detail=True)
        return {
            path[len(self.path) + 1 :]: info["mtime"] if self.local else info["LastModified"].timestamp()
            for path, info in found.items()
        }

    def read(self, name: str) -> bytes | None:
        return self.read_all([name])[0]

    def read_all(self, names: list[str]) -> list[bytes | None]:
        """Read many small files, at once where latency matters. A file that is not there gives None."""
        paths = [f"{self.path}/{name}" for name in names]
        found = self.fs.cat_ranges(paths, None, None, on_error="return")
        for each in found:
            if isinstance(each, Exception) and not isinstance(each, FileNotFoundError | NotADirectoryError):
                raise each
        return [None if isinstance(each, Exception) else each for each in found]

    def write_json(self, name: str, value: Any) -> None:
        content = json.dumps(value, indent=1, allow_nan=False).encode()
        try:
            self._write(name, content)
        except FileNotFoundError:  # another job's clean-up took the folder, still empty, just as it was made
            self._write(name, content)

    def _write(self, name: str, content: bytes) -> None:
        if self.local:
            with replacing(Path(self.path, name)) as partial:
                partial.write_bytes(content)
        else:
            self.fs.pipe_file(f"{self.path}/{name}", content)

    def delete(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.fs.rm_file(f"{self.path}/{name}")

    def prune(self) -> None:
        """Remove this folder and those inside it, as far as they hold no file. Object storage has no folders."""
        if self.local:
            for inner, _, _ in os.walk(self.path, topdown=False):
                with suppress(OSError):
                    Path(inner).rmdir()
