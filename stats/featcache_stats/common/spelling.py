"""Naming options as the caller typed them: `--slide-mpp` on the command line, `slide_mpp` in Python and studies.

Messages are written once, with flags. Users' own text stays as it is, since only the flags of real options are
respelled, and only as whole words outside quotation marks and outside a `featcache ...` command that is quoted.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_PARAMETERS: dict[str, str] = {}  # by flag
_command_lines: list[object] = []  # not a context variable, which threads would not inherit

_QUOTED = r"""(?<!\w)"[^"\n]*"|(?<!\w)'[^'\n]*'(?!\w)|`[^`\n]*`"""
_SHELL_COMMAND = r"(?<![\w/.-])featcache [a-z-]+(?: [A-Z]+)*(?: --[a-z-]+(?: (?!--)[^\s,;]+)?)+"
_FLAG = r"(?<![^\s(])(?P<flag>--[a-z][a-z0-9]*(?:-[a-z0-9]+)*)(?=[.,:;)?]*(?:\s|$))"


def flag_name(name: str) -> str:
    """Spell an option as the command line does."""
    return "--" + name.rstrip("_").replace("_", "-")


def register_parameters(names: Iterable[str]) -> None:
    for name in names:
        _PARAMETERS[flag_name(name)] = name
        _PARAMETERS.setdefault(flag_name(f"no_{name}"), f"{name}=False")


def as_parameters(message: str) -> str:
    """Respell the flags in a message as parameters, whoever the caller is."""

    def respell(match: re.Match[str]) -> str:
        return f"`{_PARAMETERS[match['flag']]}`" if match["flag"] in _PARAMETERS else match[0]

    return re.sub(f"{_QUOTED}|{_SHELL_COMMAND}|{_FLAG}", respell, message) if "--" in message else message


def spelled(message: str) -> str:
    """Spell the flags in a message as the present caller would type them."""
    return message if _command_lines else as_parameters(message)


@contextmanager
def on_command_line() -> Iterator[None]:
    """Keep flags in the messages that are shown within this block."""
    _command_lines.append(object())
    try:
        yield
    finally:
        _command_lines.pop()
