"""One definition for each option, shared by the Python function, the command and the study file.

A command's options are the fields of a frozen dataclass, each made by `option` or `argument`. Modules that hold
them import nothing heavy, so that `--help` is instant.
"""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, field, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar, cast, get_origin

from featcache_stats.common.deferred import deferred
from featcache_stats.common.docstrings import summary_of, with_parameters
from featcache_stats.common.errors import UsageError, suggestion
from featcache_stats.common.spelling import flag_name as flag_name
from featcache_stats.common.spelling import register_parameters

if TYPE_CHECKING:
    import pydantic
else:
    pydantic = deferred("pydantic")

Location = str | Path

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T", bound="Options")


class Options:
    """Base of the options dataclasses. Rules that span several fields go in `__post_init__` and raise UsageError."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __pydantic_config__: ClassVar[dict[str, Any]] = {"coerce_numbers_to_str": True, "allow_inf_nan": False}

    def __init_subclass__(cls) -> None:
        register_parameters(name for base in cls.__mro__ for name in inspect.get_annotations(base) if name[0] != "_")


def option(
    text: str, default: Any = MISSING, *, metavar: str | None = None, path: bool = False, **limits: float
) -> Any:
    """Define an option with its help `text`; one without a default is required.

    A `Sequence[...]` field is repeatable and also takes a single value, a `Literal[...]` is a choice and a `bool` is
    a flag. `path` marks values that may name a file, which a study resolves against its own folder. `limits` are
    `ge`, `gt`, `le` and `lt`.
    """
    return field(default=default, metadata={"description": text, "metavar": metavar, "path": path, **limits})


def argument(text: str, default: Any = MISSING, *, metavar: str | None = None, path: bool = False) -> Any:
    """Define a positional argument, as `option` does an option."""
    metadata = {"description": text, "metavar": metavar, "path": path, "argument": True}
    return field(default=default, kw_only=False, metadata=metadata)


def user_path(path: str | os.PathLike[str]) -> Path:
    """Take a path as a user gave it, with `~` for the home folder. The options of commands need no such call."""
    return Path(_with_home(os.fspath(path)))


def _with_home(text: str) -> str:
    return os.path.expanduser(text)  # noqa: PTH111 (pathlib would fold a URL's slashes, and raise for "~$book.xlsx")


def read_share(name: str, text: str | None, *, first: int = 1) -> tuple[int, int]:
    """Read the I/N of an option that divides work among jobs, where I runs from `first` to N."""
    share = re.fullmatch(r"([0-9]{1,9}) */ *0*([1-9][0-9]{0,8})", "1/1" if text is None else text.strip())
    if not share or not first <= int(share[1]) <= int(share[2]):
        raise UsageError(f'{flag_name(name)} "{text}": write I/N with I from {first} to N, as in 2/8')
    return int(share[1]), int(share[2])


@cache
def _validator(kind: type) -> Any:
    return pydantic.TypeAdapter(kind)


def _plain(value: Any, *, path: bool) -> Any:
    """Turn a path object into text, and expand `~` in a path or a NAME=PATH."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not (path and isinstance(value, str)):
        return value
    if named := re.fullmatch(r"([^=/]+=)(~/.*)", value):
        return named[1] + _with_home(named[2])
    return _with_home(value)


def parse(kind: type[T], values: Mapping[str, Any]) -> T:
    """Check `values` against the fields of `kind`, refusing unknown names, wrong types and values out of range."""
    declared = {definition.name: definition for definition in fields(kind)}
    given = {}
    for name, value in values.items():
        if name not in declared:
            raise UsageError(f'unknown option "{name}"{suggestion(name, declared)}')
        path = declared[name].metadata.get("path", False)
        if get_origin(declared[name].type) is Sequence:
            several = isinstance(value, list | tuple) or inspect.isgenerator(value) or isinstance(value, map | filter)
            items = value if several else [] if value is None else [value]
            given[name] = tuple(_plain(item, path=path) for item in items)
        else:
            given[name] = _plain(value, path=path)
    try:
        return cast(T, _validator(cast(type, kind)).validate_python(given))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        flag = flag_name(str(fault["loc"][0]))
        if fault["type"] == "missing":
            raise UsageError(f"{flag} is required") from None
        raise UsageError(f"{flag}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}") from None


def command(kind: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Turn a function of one options object into the public function that takes the options as parameters.

    The function's docstring has a summary, which is also the command's help, and then the numpydoc sections Returns
    and Examples. Parameters is made from the options.
    """
    options = cast(type[T], kind)

    def decorate(run: Callable[[T], R]) -> Callable[P, R]:
        signature = inspect.signature(options).replace(return_annotation=run.__annotations__["return"])
        positional = [
            name for name, parameter in signature.parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY
        ]

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if len(args) > len(positional):
                raise TypeError(f"{run.__name__}() takes at most {len(positional)} positional arguments")
            return run(parse(options, dict(**dict(zip(positional, args, strict=False)), **kwargs)))

        description = inspect.getdoc(run) or ""
        call.__name__ = run.__name__
        call.__qualname__ = run.__qualname__
        call.__module__ = run.__module__
        call.__doc__ = with_parameters(description, fields(options))
        call.__dict__.update(__signature__=signature, options=options, summary=summary_of(description))
        return call

    return decorate
