import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from featcache.cache.slide import SlideData
from featcache_stats.common.errors import DamagedSlideError, DataError, UsageError
from tests.cache.helpers import slide_data, slide_record

DATA = {"007": slide_data(5), "7": SlideData(features=slide_data(3, seed=1).features)}


@pytest.fixture
def filled(features):
    for slide_id, data in DATA.items():
        features.commit(slide_record(slide_id, patient_id="p" if slide_id == "7" else None), data)
    return features


def test_the_dataset_feeds_a_data_loader(filled):
    dataset = pickle.loads(pickle.dumps(filled.dataset()))
    first, second = torch.utils.data.DataLoader(dataset)
    assert (first["slide_id"], first["features"].dtype, "coords" in second) == (["007"], torch.float32, False)
    np.testing.assert_array_equal(first["coords"][0], DATA["007"].coords)
    np.testing.assert_array_equal(second["features"][0], DATA["7"].features)
    assert filled.dataset(["7", "007"]).slide_ids == ["7", "007"]


def test_means_are_not_summed_in_half_precision(filled):
    filled.commit(slide_record("large"), SlideData(features=np.full((3000, 8), 60_000)))
    means = filled.slide_means()
    assert list(means.index) == ["007", "7", "large"]
    np.testing.assert_allclose(means.loc["7"], DATA["7"].features.astype(float).mean(axis=0))
    assert (means.loc["large"] == 60_000).all()


def test_anndata_keeps_rows_together_through_its_own_file(filled, tmp_path):
    anndata = pytest.importorskip("anndata")
    filled.to_anndata().write_h5ad(tmp_path / "patches.h5ad")
    patches = anndata.read_h5ad(tmp_path / "patches.h5ad")
    np.testing.assert_array_equal(patches[patches.obs["patient_id"] == "p"].X, DATA["7"].features)
    first = patches[patches.obs["slide_id"] == "007"]
    np.testing.assert_array_equal(first.obsm["spatial"], DATA["007"].coords + 224)
    np.testing.assert_array_equal(first.obs["focus"], DATA["007"].quality["focus"])
    slides = filled.to_anndata(level="slide")
    slides.write_h5ad(tmp_path / "slides.h5ad")
    np.testing.assert_allclose(slides.X, filled.slide_means(), rtol=1e-6)


@pytest.mark.parametrize("method", ["dataset", "slide_means"])
def test_a_damaged_or_unknown_slide_is_named(filled, method):
    filled.amend(replace(filled.record("7"), damage="a lost chunk"))
    with pytest.raises(DamagedSlideError, match='"7"'):
        getattr(filled, method)()
    with pytest.raises(DataError, match='no slide "8"'):
        getattr(filled, method)(["8"])
    assert len(getattr(filled, method)(["007"])) == 1


def test_rows_line_up_with_the_ids_given_even_where_one_is_repeated(filled):
    drawn = ["7", "7", "007"]
    assert filled.dataset(iter(drawn)).slide_ids == list(filled.slide_means(drawn).index) == drawn
    assert list(filled.records("007")) == ["007"]
    with pytest.raises(UsageError, match="text, not 7"):
        filled.slide_means([7])
