"""The words that pages, figures and the manuscript use for columns, their levels, the score and the outcome."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from featcache_stats.clinical.cells import category_key, name_key, spellings
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.errors import UsageError, suggestion
from featcache_stats.comparison.orientation import REVERSED

log = logging.getLogger(__name__)

# These two have keys of their own, since another cohort may know them by other names.
OF_SCORE = "(score)"
OF_OUTCOME = "(outcome)"
THIRDS = ("low", "intermediate", "high")
LONGEST = 200  # characters
_ITSELF = ""  # among a column's levels, the column

Texts = dict[str, dict[str, str]]  # by the keys of a column and of a level


@dataclass(frozen=True)
class Labels:
    """Whatever has no label keeps its name."""

    texts: Texts = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)  # OF_SCORE or OF_OUTCOME, by the key of a name

    def _of(self, name: str) -> dict[str, str]:
        key = name_key(name.removesuffix(REVERSED))
        return self.texts.get(self.roles.get(key, key), {})

    def has(self, name: str) -> bool:
        return _ITSELF in self._of(name)

    def column(self, name: str) -> str:
        """For a table or a figure, which needs no article."""
        return self.phrase(name).removeprefix("the ") if self.has(name) else name

    def phrase(self, name: str) -> str:
        """For a sentence."""
        return self._of(name)[_ITSELF] + REVERSED * name.endswith(REVERSED) if self.has(name) else name

    def level(self, name: str, level: str, default: str | None = None) -> str:
        texts = self._of(name)
        return next((texts[key] for key in spellings(level) if key and key in texts), default or level)

    def outcome(self, name: str) -> str:
        return self._of(OF_OUTCOME).get(_ITSELF, name)

    def outcome_level(self, level: str) -> str:
        return self.level(OF_OUTCOME, level)

    def joined(self, names: Iterable[str]) -> str:
        """A set of covariates."""
        return " + ".join(map(self.column, names)) or "none"


def read_labels(typed: Sequence[Any], table: PatientTable, score_names: Collection[str]) -> Texts:
    """Read `NAME=TEXT` and `NAME:LEVEL=TEXT`, or dicts of them. Any of the three parts may hold = or : itself."""
    others = {name_key(name) for name in (*score_names, "score", "outcome")}

    def readings(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str, str]]:
        for key, text in pairs:
            for name, level in [(key, _ITSELF), *_splits(key, ":")]:
                if name_key(name) in others or table.has(name):
                    yield name, level, text

    def has_level(name: str, level: str) -> bool:
        if level == _ITSELF or category_key(level) in THIRDS or not table.has(name):
            return True
        return any(category_key(level) in spellings(value) for value in table.categories(name).dropna().unique())

    texts = Texts()
    for shown, pairs in _entries(typed):
        found = list(readings(pairs))
        if not found:
            headers = [header for source in table.sources for header in source.table.cells.columns]
            name = re.split("[:=]", shown)[0].strip()
            fault = f'there is no column or score "{name}"{suggestion(name, [*headers, *score_names])}'
            raise UsageError(f'--relabel "{shown}": {fault if pairs else "write NAME=TEXT or NAME:LEVEL=TEXT"}')
        name, level, text = next((reading for reading in found if has_level(*reading[:2])), found[0])
        if not 0 < len(text) <= LONGEST:
            raise UsageError(f'--relabel "{shown[:40]}": a label has from 1 to {LONGEST} characters')
        if not has_level(name, level):
            log.warning('No patient here has the value "%s" in "%s", so its label is not used', level, name)
        texts.setdefault(name_key(name), {})[category_key(level)] = " ".join(text.split())
    return texts


def laid_over(inherited: Texts, typed: Texts, roles: Mapping[str, str]) -> Texts:
    """Lay the user's labels over those of a development cohort."""
    texts = {key: dict(levels) for key, levels in inherited.items()}
    for key, levels in sorted(typed.items(), key=lambda item: item[0] not in ("score", "outcome")):  # a name wins
        for stored in {key, roles.get(key, key)}:
            texts.setdefault(stored, {}).update(levels)
    return texts


def _entries(typed: Sequence[Any]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each entry as a message shows it, with the ways to read it as a key and a text."""
    for entry in typed:
        if not isinstance(entry, Mapping):
            yield str(entry), _splits(str(entry), "=")
            continue
        for key, text in entry.items():
            if isinstance(text, Mapping):
                yield from _entries([{f"{key}:{level}": inner for level, inner in text.items()}])
            else:
                yield f"{key}={text}", [(str(key), str(text).strip())]


def _splits(text: str, mark: str) -> list[tuple[str, str]]:
    return [(text[:place].strip(), text[place + 1 :].strip()) for place, found in enumerate(text) if found == mark]
