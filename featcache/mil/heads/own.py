"""A user's own head. A run stores its name only as a label, so whatever applies the run is given the head again."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from featcache.mil.heads.registry import HeadSpec, head_named, is_own
from featcache_stats.common.errors import UsageError

_SIZES = ("width", "outputs", "hidden", "dropout")


def given_head(head: Any) -> HeadSpec:
    """Take what a user gave as a head: a name, MODULE:CLASS, an nn.Module, or a class or function that makes one."""
    if isinstance(head, HeadSpec):
        return head
    if isinstance(head, str):
        return _own(_imported(head), head) if is_own(head) else head_named(head)
    named = head if hasattr(head, "__name__") else type(head)
    return _own(head, f"{named.__module__}:{named.__name__}")


def applied_head(stored: HeadSpec, given: Any) -> HeadSpec:
    """Return the head with which to apply a model: featcache's by its name, or the user's own as it is `given`."""
    if given is None:
        if is_own(stored.name):
            raise UsageError(
                f'this model has a head of its user\'s own, "{stored.name}", and featcache runs no code that a model '
                "names; if you trust that code, give it again with --head"
            )
        return stored
    head = given_head(given)
    if head.name.rpartition(":")[2] != stored.name.rpartition(":")[2] or is_own(head.name) != is_own(stored.name):
        raise UsageError(f'--head: this model was trained with "{stored.name}", not "{head.name}"')
    return head


def _imported(name: str) -> Any:
    """Import MODULE:CLASS, from the current folder too, as `python -m` would."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UsageError(
            f'--head "{name}" cannot be imported ({error}); write MODULE:CLASS, as in my_heads:Net for my_heads.py '
            "in this folder"
        ) from None
    finally:
        sys.path.remove(folder)


def _own(head: Any, name: str) -> HeadSpec:
    if not callable(head):
        raise UsageError(f"--head: should be a name, an nn.Module, or a class that makes one, not {head!r}")
    is_module = hasattr(head, "state_dict") and not isinstance(head, type)
    coords = inspect.signature(head.forward).parameters.get("coords") if hasattr(head, "forward") else None
    return HeadSpec(
        name,
        partial(_copy, head) if is_module else partial(_make, head, _sizes_of(head, name)),
        uses_coords=coords is not None and coords.default is coords.empty,
        fingerprint=_fingerprint(head, is_module=is_module),
    )


def _copy(module: Any, **sizes: Any) -> Any:
    return deepcopy(module)


def _make(factory: Callable[..., Any], taken: list[str], **sizes: Any) -> Any:
    return factory(**{size: sizes[size] for size in taken})


def _sizes_of(factory: Callable[..., Any], name: str) -> list[str]:
    """List the sizes that a factory asks for."""
    try:
        signature = inspect.signature(factory)
        taken = [size for size in _SIZES if size in signature.parameters]
        signature.bind(**dict.fromkeys(taken))
    except (TypeError, ValueError) as error:
        raise UsageError(f'head "{name}" cannot be made ({error}); it may ask for {", ".join(_SIZES)}') from None
    return taken


def _fingerprint(head: Any, *, is_module: bool) -> str:
    """Hash the head's source, where Python has it, and a ready module's layers."""
    text = repr(head) if is_module and " at 0x" not in repr(head) else ""
    with suppress(OSError, TypeError):
        text += inspect.getsource(type(head) if is_module else head)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
