"""The numpydoc section Parameters of a command's function, made from the definitions of its options."""

import re
from collections.abc import Sequence
from dataclasses import MISSING, Field
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from featcache_stats.common.spelling import as_parameters

_SECTION = re.compile(r"\n\n(?=[A-Z][A-Za-z ]+\n-{3,}\n)")


def summary_of(docstring: str) -> str:
    """Return the text before the first numpydoc section."""
    return _SECTION.split(docstring, maxsplit=1)[0]


def _type_text(annotation: Any) -> str:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(_type_text(member) for member in arguments if member is not NoneType)
    if origin is Literal:
        return "{" + ", ".join(map(repr, arguments)) + "}"
    if origin is Sequence:
        return f"{_type_text(arguments[0])}, or a list of them"
    return getattr(annotation, "__name__", str(annotation))


def _entry(definition: Field[Any]) -> str:
    heading = f"{definition.name} : {_type_text(definition.type)}"
    if definition.default is None or definition.default == ():
        heading += ", optional"
    elif definition.default is not MISSING:
        heading += f", default {definition.default!r}"
    return f"{heading}\n    {as_parameters(definition.metadata['description'])}"


def with_parameters(docstring: str, definitions: Sequence[Field[Any]]) -> str:
    """Put a section Parameters between a docstring's summary and its other sections."""
    summary = summary_of(docstring)
    entries = "\n".join(map(_entry, definitions))
    parameters = f"\n\nParameters\n----------\n{entries}" if definitions else ""
    return as_parameters(summary) + parameters + docstring.removeprefix(summary)
