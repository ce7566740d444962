"""Reading the tables that fit-mil and predict write."""

from pathlib import Path

import pandas as pd

from featcache_stats.clinical.tables import read_table

_NUMBERS = ("score", "spread", "models", "threshold", "slides", "patches", "pen")


def read_predictions(path: Path) -> pd.DataFrame:
    """Read a table of scores, indexed by the patients' ids as typed."""
    table = read_table(path)
    columns = {
        name: table.numbers(name) if name.startswith(_NUMBERS) else table.text(name) for name in table.cells.columns
    }
    return pd.DataFrame(columns).set_index("patient_id")
