"""Each folder in comparisons/ holds a synthetic comparison.json as one format version wrote it. Never rewrite one.

Beside it, validation.csv is what that version made of it as the reference of the cohort in external.csv.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from featcache_stats.api import compare_clinical
from featcache_stats.common.errors import DataError

ROOT = Path(__file__).with_name("comparisons")
OPTIONS = {"survival": {"time": "days", "event": "dead"}, "binary": {"scores": "probability"}}


@pytest.fixture(autouse=True)
def blank_figures(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


@pytest.mark.parametrize("folder", sorted(ROOT.glob("v*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_reference_predicts_what_it_did(folder, tmp_path):
    options = {"scores": "score"} | OPTIONS.get(folder.name, {})
    result = compare_clinical(table=ROOT / "external.csv", reference=folder, bootstrap=5, out=tmp_path, **options)
    columns = ["n", "without", "with"]
    np.testing.assert_allclose(result.tables["validation"][columns], pd.read_csv(folder / "validation.csv")[columns])


def test_a_folder_of_version_1_is_replaced_but_not_a_file_that_it_does_not_list(tmp_path):
    shutil.copy(ROOT / "v1/numeric/comparison.json", tmp_path)
    (tmp_path / "figures").mkdir()
    for name in ("report.html", "figures/scatter.svg", "figures/roc.svg"):
        (tmp_path / name).write_text("earlier")
    options = {"table": ROOT / "external.csv", "scores": "score", "label": "mutated", "bootstrap": 5, "out": tmp_path}
    with pytest.raises(DataError, match=r"roc\.svg exists"):
        compare_clinical(**options)
    (tmp_path / "figures/roc.svg").unlink()
    assert "Added value" in compare_clinical(**options).report.read_text(encoding="utf-8")
    assert not (tmp_path / "figures/scatter.svg").exists()
