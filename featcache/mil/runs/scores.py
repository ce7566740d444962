"""Scores as columns of a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.clinical.tables import read_table
from featcache_stats.common.arrays import Floats


def score_columns(scores: Floats, classes: Sequence[str]) -> dict[str, Any]:
    """Name the columns for (n,) scores, or for (n, classes) probabilities, where `score` is the highest of them."""
    if scores.ndim == 1:
        return {"score": scores}
    each_class = {f"score_{name}": column for name, column in zip(classes, scores.T, strict=True)}
    return {"score": scores.max(1), "likeliest": np.array(classes)[scores.argmax(1)], **each_class}


def read_predictions(path: Path) -> pd.DataFrame:
    """Read the table of fit-mil or predict, indexed by the patients' ids as typed."""
    table = read_table(path)
    columns = {
        name: table.numbers(name) if name.startswith(("score", "spread", "models", "threshold")) else table.text(name)
        for name in table.cells.columns
    }
    return pd.DataFrame(columns).set_index("patient_id")
