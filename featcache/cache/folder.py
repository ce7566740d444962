"""A folder of the cache, on a disk or in object storage. Each write is whole or not at all."""

import json
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, require_extra
from featcache_stats.common.files import replacing
from featcache_stats.common.options import user_path

if TYPE_CHECKING:
    import botocore.exceptions as boto_errors
    import s3fs
    import zarr.storage as zarr_storage
    from zarr.abc.store import Store
else:
    boto_errors = deferred("botocore.exceptions")
    s3fs = deferred("s3fs")
    zarr_storage = deferred("zarr.storage")


@dataclass(frozen=True)
class Folder(ABC):
    location: str  # an absolute path or a URL
    root: str  # the location of the cache itself

    def __truediv__(self, name: str) -> Self:
        return replace(self, location=f"{self.location}/{name}")

    @abstractmethod
    def names(self) -> list[str]:
        """List the files and folders directly inside, in order."""

    @abstractmethod
    def files(self) -> dict[str, float]:
        """Map the relative name of each plain file at any depth to the time of its last change."""

    def links(self) -> list[str]:
        """List the links at any depth, without following them."""
        return []

    def link_on_the_way(self) -> str | None:
        """Name the link, if any, among this folder and those above it inside the cache."""
        return None

    def is_file(self) -> bool:
        """Say whether a file stands where this folder would. In object storage both can have one name."""
        return False

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A file that is not there gives None."""

    def read_all(self, names: list[str]) -> list[bytes | None]:
        return [self.read(name) for name in names]

    @abstractmethod
    def write(self, name: str, content: bytes) -> None: ...

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, allow_nan=False).encode())

    @abstractmethod
    def delete(self, *names: str) -> None: ...

    @abstractmethod
    def remove_if_empty(self) -> None: ...

    @abstractmethod
    def zarr_store(self) -> "Store": ...


class DiskFolder(Folder):
    """It reads through links, but writes and deletes nothing through one."""

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.location))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        for inner, folders, files in os.walk(self.location):
            for path in (Path(inner, name) for name in (*folders, *files)):
                with suppress(FileNotFoundError):  # another job's temporary file
                    yield path.relative_to(self.location).as_posix(), path.lstat()

    def files(self) -> dict[str, float]:
        return {name: status.st_mtime for name, status in self._walk() if stat.S_ISREG(status.st_mode)}

    def links(self) -> list[str]:
        return [name for name, status in self._walk() if stat.S_ISLNK(status.st_mode)]

    def link_on_the_way(self) -> str | None:
        step = self.root
        for name in self.location.removeprefix(self.root).split("/")[1:]:
            step = f"{step}/{name}"
            if os.path.islink(step):  # noqa: PTH114 (this runs for every file, and pathlib would double its time)
                return step.removeprefix(f"{self.root}/")
        return None

    def is_file(self) -> bool:
        return Path(self.location).is_file()

    def _changeable(self, name: str) -> Path:
        if link := (self / name).link_on_the_way():
            raise DataError(f"{self.root}/{link} is a link, through which featcache changes nothing")
        return Path(self.location, name)

    def read(self, name: str) -> bytes | None:
        try:
            return Path(self.location, name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        def attempt() -> None:
            with replacing(self._changeable(name)) as partial:
                partial.write_bytes(content)

        try:
            attempt()
        except FileNotFoundError:  # another job's clean-up took the folder, still empty, just as it was made
            attempt()

    def delete(self, *names: str) -> None:
        for name in names:
            self._changeable(name).unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        if Path(self.location).is_dir() and not self.link_on_the_way():
            with suppress(OSError):
                Path(self.location).rmdir()

    def zarr_store(self) -> "Store":
        return zarr_storage.LocalStore(self.location)


class S3Folder(Folder):
    """Only calls that take a name literally are used here: others would read the brackets in an id as a pattern."""

    @property
    def _fs(self) -> Any:
        return s3fs.S3FileSystem(use_listings_cache=False)  # s3fs keeps one instance; other jobs write here too

    @property
    def _key(self) -> str:
        return self.location.removeprefix("s3://")

    def check_access(self) -> None:
        bucket, _, prefix = self._key.partition("/")
        try:
            self._fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except (boto_errors.BotoCoreError, OSError) as error:
            raise DataError(
                f"{self.location}: {error}; check the bucket, the credentials and AWS_ENDPOINT_URL"
            ) from None

    def names(self) -> list[str]:
        try:
            keys = {key.rstrip("/") for key in self._fs.ls(self._key)} - {self._key}
        except FileNotFoundError:
            return []
        return sorted(key.rpartition("/")[2] for key in keys)

    def files(self) -> dict[str, float]:
        prefix = f"{self._key}/"
        return {
            key.removeprefix(prefix): entry["LastModified"].timestamp()
            for key, entry in self._fs.find(self._key, detail=True).items()
            if key.startswith(prefix) and not key.endswith("/")  # s3fs may also list the folder itself
        }

    def read(self, name: str) -> bytes | None:
        return self.read_all([name])[0]

    def read_all(self, names: list[str]) -> list[bytes | None]:
        found = self._fs.cat_ranges([f"{self._key}/{name}" for name in names], None, None, on_error="return")
        for answer in found:
            if isinstance(answer, Exception) and not isinstance(answer, FileNotFoundError):
                raise answer
        return [None if isinstance(answer, Exception) else answer for answer in found]

    def write(self, name: str, content: bytes) -> None:
        self._fs.pipe_file(f"{self._key}/{name}", content)

    def delete(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._fs.rm_file(f"{self._key}/{name}")

    def remove_if_empty(self) -> None:
        """Object storage has no empty folders."""

    def zarr_store(self) -> "Store":
        bucket = zarr_storage.FsspecStore.from_url("s3://" + self._key.partition("/")[0])
        return zarr_storage.FsspecStore(bucket.fs, path=self._key)


def folder_at(location: str) -> Folder:
    if "://" not in location:
        path = user_path(location).resolve().as_posix()
        return DiskFolder(path, root=path)
    parts = urlsplit(location)
    if parts.scheme != "s3":
        raise UsageError(f"a cache is a folder or an s3:// URL, not a {parts.scheme}:// URL")
    if "@" in location or parts.query:
        raise UsageError("give the cache as s3://BUCKET/PATH, and credentials in the environment or ~/.aws")
    require_extra("s3fs", extra="s3", purpose="a cache in object storage")
    folder = S3Folder(location.rstrip("/"), root=location.rstrip("/"))
    folder.check_access()
    return folder
