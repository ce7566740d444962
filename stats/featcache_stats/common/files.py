"""Writing files so that an interrupted command leaves the old one or the new one, never a part."""

import errno
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make a failed write name `path`, where the system names no file or only a temporary one."""
    try:
        yield
    except OSError as error:
        nameless = error.filename is None and error.errno in NO_ROOM
        if error.errno and (nameless or str(error.filename).endswith(".partial")):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds.

    It replaces whatever is there. For a path that a user chose, use `outputs.OutputKind`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming(path):
            yield partial
            partial.replace(path)
    finally:
        with suppress(OSError):  # gone already, or never made on a read-only disk
            partial.unlink()
