"""A folder of the cache, on a disk or in object storage. Each write is whole or not at all."""

import json
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from featcache_stats.common.errors import DataError, UsageError, require_extra
from featcache_stats.common.files import replacing

if TYPE_CHECKING:
    from zarr.abc.store import Store


@dataclass(frozen=True)
class Folder(ABC):
    location: str  # an absolute path or a URL

    def __truediv__(self, name: str) -> Self:
        return replace(self, location=f"{self.location}/{name}")

    @abstractmethod
    def names(self) -> list[str]:
        """List the files and folders directly inside, in order."""

    @abstractmethod
    def files(self) -> dict[str, float]:
        """Map the relative name of each file at any depth to the time of its last change."""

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
    def prune(self) -> None:
        """Remove this folder and those inside it, as far as they hold no file."""

    @abstractmethod
    def zarr_store(self) -> "Store": ...


class DiskFolder(Folder):
    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.location))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self) -> dict[str, float]:
        found = {}
        for inner, _, names in os.walk(self.location):
            for path in (Path(inner, name) for name in names):
                with suppress(FileNotFoundError):  # another job's temporary file
                    found[path.relative_to(self.location).as_posix()] = path.stat().st_mtime
        return found

    def read(self, name: str) -> bytes | None:
        try:
            return Path(self.location, name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        def attempt() -> None:
            with replacing(Path(self.location, name)) as partial:
                partial.write_bytes(content)

        try:
            attempt()
        except FileNotFoundError:  # another job's clean-up took the folder, still empty, just as it was made
            attempt()

    def delete(self, *names: str) -> None:
        for name in names:
            Path(self.location, name).unlink(missing_ok=True)

    def prune(self) -> None:
        for inner, _, _ in os.walk(self.location, topdown=False):
            with suppress(OSError):
                Path(inner).rmdir()

    def zarr_store(self) -> "Store":
        from zarr.storage import LocalStore

        return LocalStore(self.location)


class S3Folder(Folder):
    """Only calls that take a name literally are used here: others would read the brackets in an id as a pattern."""

    @property
    def _fs(self) -> Any:
        from s3fs import S3FileSystem

        return S3FileSystem(use_listings_cache=False)  # s3fs keeps one instance; other jobs write here too

    @property
    def _key(self) -> str:
        return self.location.removeprefix("s3://")

    def check_access(self) -> None:
        from botocore.exceptions import BotoCoreError

        bucket, _, prefix = self._key.partition("/")
        try:
            self._fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except (BotoCoreError, OSError) as error:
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
        found = self._fs.find(self._key, detail=True)
        return {key[len(self._key) + 1 :]: entry["LastModified"].timestamp() for key, entry in found.items()}

    def read(self, name: str) -> bytes | None:
        return self.read_all([name])[0]

    def read_all(self, names: list[str]) -> list[bytes | None]:
        found = self._fs.cat_ranges([f"{self._key}/{name}" for name in names], None, None, on_error="return")
        for each in found:
            if isinstance(each, Exception) and not isinstance(each, FileNotFoundError):
                raise each
        return [None if isinstance(each, Exception) else each for each in found]

    def write(self, name: str, content: bytes) -> None:
        self._fs.pipe_file(f"{self._key}/{name}", content)

    def delete(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._fs.rm_file(f"{self._key}/{name}")

    def prune(self) -> None:
        """Object storage has no empty folders."""

    def zarr_store(self) -> "Store":
        from zarr.storage import FsspecStore

        return FsspecStore(FsspecStore.from_url("s3://" + self._key.partition("/")[0]).fs, path=self._key)


def folder_at(location: str) -> Folder:
    if "://" not in location:
        return DiskFolder(Path(location).expanduser().resolve().as_posix())
    parts = urlsplit(location)
    if parts.scheme != "s3":
        raise UsageError(f"a cache is a folder or an s3:// URL, not a {parts.scheme}:// URL")
    if "@" in location or parts.query:
        raise UsageError("give the cache as s3://BUCKET/PATH, and credentials in the environment or ~/.aws")
    require_extra("s3fs", extra="s3", purpose="a cache in object storage")
    folder = S3Folder(location.rstrip("/"))
    folder.check_access()
    return folder
