"""Each model_vN is a synthetic model as that format version wrote it, beside its answers. Never rewrite one."""

from pathlib import Path

import pandas as pd
import pytest

from featcache.commands.package import package
from featcache.commands.predict import predict

FORMATS = Path(__file__).parent


@pytest.mark.parametrize("model", sorted(FORMATS.glob("model_v?")), ids=lambda path: path.name)
def test_a_model_gives_the_answers_that_it_gave(model):
    written = pd.read_csv(model.with_suffix(".csv"), index_col="patient_id")
    found = predict(model, FORMATS / "v1/cache", table=written[["age"]].reset_index()).predictions
    expected = written.drop(columns="age")
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4, rtol=1e-3)


def test_a_run_of_version_1_needs_its_cache_only_to_tell_unfamiliar_slides(tmp_path, caplog):
    cache = FORMATS / "v1/cache"
    without = predict(package(FORMATS / "v1/run", out=tmp_path / "without").folder, cache).predictions
    assert "cannot mark unfamiliar slides" in caplog.text
    assert without.pop("unfamiliar").isna().all()
    whole = predict(package(FORMATS / "v1/run", cache=cache, out=tmp_path / "whole").folder, cache).predictions
    assert whole.pop("unfamiliar").tolist() == [False] * 8
    pd.testing.assert_frame_equal(whole, without)
