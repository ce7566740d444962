"""A document as data, from which `word` and `latex` each write a file."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

FOR_AUTHORS = re.compile(r"(\[Authors: [^\]]*\])")
TEXT_WIDTH = 17.0  # cm, on A4 with margins of 2
CHARACTER = 0.16  # cm, in a table
BOLD = 1.15  # times as wide
CELL_PADDING = 0.4  # cm
ROOM_FOR_TEXT = 0.3  # cm


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""  # in bold, before the text


@dataclass(frozen=True)
class Grid:
    """A table. A row whose first cell starts with a space is indented."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1  # on the left; the others hold numbers, and are set to the right

    def lines(self) -> list[list[list[str]]]:
        """The lines of each cell of each row. Where the table is crowded, intervals go under their estimates."""
        whole = [[[cell] for cell in row] for row in self.rows]
        if sum(self._needs(whole)[0]) + ROOM_FOR_TEXT <= TEXT_WIDTH:
            return whole
        return [
            [
                [cell] if index < self.text_columns else re.split(r" (?=\[|\(\S+ to )", cell)
                for index, cell in enumerate(row)
            ]
            for row in self.rows
        ]

    def _needs(self, rows: list[list[list[str]]]) -> tuple[list[float], list[float]]:
        """The least width of each column, and the width at which it would look best."""
        least = []
        wanted = []
        for index, heading in enumerate(self.header):
            lines = [line for row in rows for line in row[index]]
            longest = max(map(len, lines), default=0)
            words = [*map(len, " ".join(lines).split()), *(BOLD * len(word) for word in heading.split())]
            characters = max(min(18, max(words, default=0)) + 1, 0 if index < self.text_columns else longest)
            least.append(CELL_PADDING + CHARACTER * characters)
            wanted.append(max(least[-1], CELL_PADDING + CHARACTER * min(60, max(longest + 3, len(heading) / 1.5))))
        return least, wanted

    def widths(self) -> list[float]:
        """Share the page's width, in cm, so that text is broken into lines before any number is."""
        least, wanted = self._needs(self.lines())
        if sum(least) >= TEXT_WIDTH or sum(wanted) <= TEXT_WIDTH:
            chosen = least if sum(least) >= TEXT_WIDTH else wanted
            return [width * TEXT_WIDTH / sum(chosen) for width in chosen]
        share = (TEXT_WIDTH - sum(least)) / (sum(wanted) - sum(least))
        return [low + share * (high - low) for low, high in zip(least, wanted, strict=True)]


Block = Heading | Paragraph | Grid


def for_authors(request: str) -> str:
    """Mark what only the authors know."""
    return f"[Authors: {request}]"


def printable(text: str) -> str:
    """Neither format takes control characters."""
    return "".join(character if character.isprintable() else " " for character in unicodedata.normalize("NFC", text))
