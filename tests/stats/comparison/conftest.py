import json
from dataclasses import asdict

import pandas as pd
import pytest
from matplotlib.figure import Figure

from featcache_stats.api import compare_clinical
from featcache_stats.clinical.tables import write_table
from tests.stats.helpers import outcome_of


class Comparison:
    """A finished comparison, whose tables are attributes."""

    def __init__(self, result):
        self.result, self.folder = result, result.report.parent
        self.table = pd.read_csv(self.folder / "comparison.csv", index_col="covariates")
        self.page = result.report.read_text(encoding="utf-8")

    def __getattr__(self, name):
        return pd.read_csv(self.folder / "tables" / f"{name}.csv")


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Compare with few draws, and leave the figures blank unless they are asked for: they take most of the time."""

    def run(table, *, out="out", figures=False, **options):
        with monkeypatch.context() as patch:
            if not figures:
                patch.setattr(Figure, "savefig", lambda *args, **kwargs: None)
            options = {"scores": "score", "bootstrap": 100, **options}
            return Comparison(compare_clinical(table=table, out=tmp_path / out, **options))

    return run


@pytest.fixture
def make_run(tmp_path):
    """Write the files of a run that a comparison reads, with a column of the table as its scores."""

    def make(name, table, column, **options):
        folder, outcome = tmp_path / name, outcome_of(table, **options)
        write_table(folder / "predictions.csv", table[["patient_id"]].assign(score=table[column]))
        write_table(folder / "outcomes.csv", outcome.observed())
        settings = {"format_version": 1, "outcome": asdict(outcome.options), "predicts": outcome.description}
        (folder / "settings.json").write_text(json.dumps(settings))
        return folder

    return make
