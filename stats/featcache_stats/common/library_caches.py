"""Where libraries keep compiled code and font lists when the home folder is read-only, as in a container."""

import os
import stat
import sys
from functools import cache
from pathlib import Path

from featcache_stats.common.deferred import deferred

tempfile = deferred("tempfile")


def is_writable(folder: str | os.PathLike[str]) -> bool:
    """Say whether files can be made in `folder`, or it can itself be made."""
    path = Path(os.path.expanduser(folder))  # noqa: PTH111 (pathlib raises for a user without a home)
    if str(path).startswith("~"):
        return False
    nearest = next(step for step in (path.absolute(), *path.absolute().parents) if os.path.exists(step))  # noqa: PTH110
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


@cache
def private_temporary_folder() -> Path:
    """Return a folder that outlasts this process and that no other user can write, since code is loaded from it."""
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"featcache-{os.getuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and stat.S_IMODE(found.st_mode) == 0o700:
            return folder
    return Path(tempfile.mkdtemp(prefix="featcache-"))


def redirect_unwritable_caches() -> None:
    """Point each library whose own folder cannot be written at a temporary one. Worker processes inherit this."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    settings = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    defaults = {
        "NUMBA_CACHE_DIR": [f"{caches}/numba"],
        "CUPY_CACHE_DIR": ["~/.cupy/kernel_cache"],
        "TRITON_CACHE_DIR": ["~/.triton/cache"],
        "MPLCONFIGDIR": [f"{caches}/matplotlib", f"{settings}/matplotlib"],
    }
    for variable, folders in defaults.items():
        stated = os.environ.get(variable)
        if not all(map(is_writable, [stated] if stated else folders)):
            os.environ[variable] = str(private_temporary_folder() / variable.lower())
    if "numba" in sys.modules:  # it read the environment when it was imported
        sys.modules["numba"].config.reload_config()
