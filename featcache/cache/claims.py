"""Claims: small files by which the writers of a slide see each other, and a clean-up sees them.

They are not locks. Jobs that write the same content may overlap, since each file is replaced whole and the marker
comes last. Each writer posts its claim before it looks for others, so of two with different content at least one
sees the other and stops.
"""

import json
import os
import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from featcache.cache.folder import Folder
from featcache.cache.ownership import CLAIM_PREFIX
from featcache.cache.recipe import digest

LEASE_SECONDS = 3600  # a writer on another machine counts as dead once its slide has not changed for this long


def _host() -> str:
    return digest(platform.node())


def live_claims(slide: Folder) -> dict[str, str]:
    """Map the name of each claim whose writer may be alive to the content that it is writing."""
    names = [name for name in slide.names() if name.startswith(CLAIM_PREFIX)]
    live = {}
    for name, stored in zip(names, slide.read_all(names), strict=True):
        with suppress(ValueError, KeyError, TypeError):  # gone since the listing, or garbled by a power cut
            writer = json.loads(stored or b"")
            if psutil.pid_exists(writer["pid"]) if writer["host"] == _host() else not is_idle(slide):
                live[name] = writer["content"]
    return live


def is_idle(slide: Folder) -> bool:
    """Say whether no file of the slide has changed within the lease."""
    return time.time() - max(slide.files().values(), default=0) > LEASE_SECONDS


@contextmanager
def claim(slide: Folder, content: str) -> Iterator[str]:
    """Hold a claim to write `content` (a hash) to the slide, and yield its name."""
    name = CLAIM_PREFIX + uuid.uuid4().hex
    slide.write_json(name, {"host": _host(), "pid": os.getpid(), "content": content})
    try:
        yield name
    finally:
        slide.delete(name)
