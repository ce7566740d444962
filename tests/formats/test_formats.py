"""Each folder here holds a synthetic cache and run as one format version wrote them. Never rewrite one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import featcache
from featcache_stats.scores import read_scores

pytestmark = pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)


def test_the_cache_opens_whole(folder):
    features, plain = featcache.Cache(folder / "cache").open_set(), zarr.open_group(folder / "cache/colors", mode="r")
    assert len(features.records()) == 8
    for slide_id, record in features.records().items():
        np.testing.assert_array_equal(features.features(slide_id), plain[slide_id]["features"][:])
        np.testing.assert_array_equal(features.coords(slide_id), plain[slide_id]["coords"][:])
        assert features.quality(slide_id).keys() == {"tissue", "pen", "edge", "focus", "coverage"}
        assert features.mask(slide_id).any()
        assert features.thumbnail(slide_id).shape[2] == 3
        assert (record.footprint, record.mpp) == (32, 0.5)
    assert features.views("synthetic-001").shape[1:] == (1, 48)
    assert features.pixels("synthetic-001").read().shape == (2, 32, 32, 3)


def test_the_run_gives_the_scores_that_it_gave(folder, tmp_path):
    written = pd.read_csv(folder / "run/predictions.csv", index_col="patient_id")["score"]
    again = featcache.predict(folder / "run", folder / "cache", out=tmp_path / "scores.csv").predictions["score"]
    np.testing.assert_allclose(again[written.index], written, atol=1e-4)
    assert read_scores(folder / "run").outcome.label == ("mutation",)
    assert (
        featcache.heatmap(folder / "run", folder / "cache", "synthetic-001", out=tmp_path).slides[0].gallery.is_file()
    )
