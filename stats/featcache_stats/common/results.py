"""What every command's result shares: it prints as the command does and shows well in a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = deferred("pandas")

NOTEBOOK_ROWS = 30


def frame_of(row_type: type[Any], rows: Iterable[Any]) -> pd.DataFrame:
    """Make a table from instances of the dataclass `row_type`. It has its columns even without a row."""
    columns = [field.name for field in fields(row_type)]
    return pd.DataFrame([[getattr(row, column) for column in columns] for row in rows], columns=columns)


class Result:
    """Base of the results of commands. Each defines `__str__`, as the text that its command prints, and `to_frame`."""

    def to_frame(self) -> pd.DataFrame:
        """Return the result's main table."""
        raise NotImplementedError

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        text = f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
        table = self.to_frame()
        if table.empty:
            return text
        has_labels = not isinstance(table.index, pd.RangeIndex)
        return text + table.to_html(index=has_labels, max_rows=NOTEBOOK_ROWS, na_rep="", border=0)
