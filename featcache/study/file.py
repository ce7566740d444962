"""Reading a study file. Its sections hold the options of the commands, under the same names."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from featcache_stats.common.errors import DataError, FeatcacheError, examples, suggestion
from featcache_stats.common.options import Options, parse, user_path
from featcache_stats.common.spelling import as_parameters

T = TypeVar("T", bound=Options)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def keys_of(*kinds: type[Options]) -> set[str]:
    return {option.name for kind in kinds for option in fields(kind)}


def _hint(word: str, known: Collection[str]) -> str:
    return suggestion(word, known) or f"; there are {examples(sorted(known), 12) or 'none'}"


@dataclass(frozen=True)
class Section:
    """One table of the file. `title` holds the names that lead to it."""

    file: Path
    title: tuple[str, ...]
    values: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.title[-1]

    def refuse(self, fault: object) -> NoReturn:
        where = f", [{'.'.join(self.title)}]" if self.title else ""
        raise DataError(f"{self.file}{where}: {fault}") from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the file and the section before the message of any fault."""
        try:
            yield
        except FeatcacheError as error:
            self.refuse(as_parameters(str(error)))

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                self.refuse(f'unknown key "{key}"{_hint(key, keys)}')

    def section(self, key: str) -> "Section":
        inner = self.values.get(key, {})
        if not isinstance(inner, dict):
            self.refuse(f'"{key}" must be a section, as in [{".".join((*self.title, key))}], not a value or a list')
        return Section(self.file, (*self.title, key), inner)

    def group(self, key: str) -> list["Section"]:
        """Read the sections [key.NAME]. Their names become those of folders."""
        outer = self.section(key)
        for name, inner in outer.values.items():
            if not isinstance(inner, dict):
                outer.refuse(f'"{name}" must be inside a named section, such as [{".".join(outer.title)}.main]')
            if not re.fullmatch(r"[^\W_][\w.+-]{0,59}", name):
                outer.refuse(f'"{name}" cannot name a folder; use up to 60 letters, digits and . _ + -')
        return [outer.section(name) for name in outer.values]

    def choices(self, key: str, known: Collection[str]) -> list[str]:
        """Read a key that names one or more of `known`; without the key, all of them."""
        names = [str(name) for name in listed(self.values.get(key, list(known)))]
        for name in names:
            if name not in known:
                self.refuse(f'{key}: the study has no "{name}"{_hint(name, known)}')
        if not names:
            self.refuse(f"{key}: there is none to use")
        return list(dict.fromkeys(names))

    def choice(self, key: str, known: Collection[str]) -> str:
        names = self.choices(key, known)
        if len(names) > 1:
            self.refuse(f"{key}: name one of {examples(names, 12)}")
        return names[0]

    def resolved(self, key: str, value: Any) -> Any:
        """Make a path absolute, so that it means the same to every worker. An encoder may be a name instead."""
        if isinstance(value, list):
            return [self.resolved(key, item) for item in value]
        if not isinstance(value, str) or "://" in value:
            return value
        path = self.file.absolute().parent / user_path(value)
        return value if key == "encoder" and not path.is_dir() else str(path)

    def location(self, key: str, default: str) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or ("://" in value and key != "cache"):
            self.refuse(f"{key} must be the path of one folder")
        return str(self.resolved(key, value))

    def options(self, kind: type[T], **supplied: Any) -> T:
        """Make a command's options from `supplied` and from those of this section's keys that are its fields."""
        own = {option.name: option for option in fields(kind)}
        values = {
            key: self.resolved(key, value) if own[key].metadata["path"] else value
            for key, value in self.values.items()
            if key in own
        }
        with self.blamed():
            return parse(kind, values | supplied)


def read_study(path: Path) -> Section:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise DataError(f"{path}: no such file") from None
    except UnicodeDecodeError:
        raise DataError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    try:
        return Section(path, (), tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise DataError(f"{path}: this is not valid TOML: {error}{_advice(text, str(error))}") from None


def _advice(text: str, complaint: str) -> str:
    """Name the usual causes, which come with text that was pasted from a page or a word processor."""
    if re.search("escape|hex", complaint):
        return "; write a path with / or between 'single quotes'"
    place = re.search(r"line (\d+), column (\d+)", complaint)
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if character == "`":
        return "; delete the lines of ``` around it"
    if not character.isascii():
        return f"; there is a {unicodedata.name(character, 'stray character').lower()} there, so type that line again"
    return ""
