"""From slides to scores in one step. The slides are synthetic."""

import numpy as np
import pandas as pd
import pytest

import featcache
from featcache.synthetic.slides import write_slide
from featcache.synthetic.tissue import draw_tissue
from featcache_stats.common.errors import DataError, UsageError
from tests.formats.test_model_formats import FORMATS


@pytest.mark.slow
def test_slides_get_what_their_cache_would_and_a_broken_one_costs_no_other(cli, tmp_path):
    model = FORMATS / "model_v1"
    slides = [write_slide(tmp_path / f"s{seed}.svs", draw_tissue(400, 400, seed=seed, fill=0.8)) for seed in (0, 1)]
    featcache.extract(slides, cache=tmp_path / "cache", like=model)
    cached = featcache.predict(model, tmp_path / "cache", heatmap=tmp_path / "cached")
    (tmp_path / "broken.svs").write_bytes(slides[0].read_bytes()[:100])
    direct = featcache.predict(model, [*slides, tmp_path / "broken.svs"], heatmap=tmp_path / "direct")
    pd.testing.assert_frame_equal(direct.predictions, cached.predictions)
    assert list(direct.failures) == ["broken"]
    np.testing.assert_array_equal(*(np.fromfile(result.heatmaps[0], np.uint8) for result in (direct, cached)))
    assert f"s0: score {cached.predictions['score'].iloc[0]:.4g}, percentile" in cli("predict", model, slides[0]).stdout


def test_what_cannot_be_slides_or_a_cache_is_named(tmp_path):
    model = FORMATS / "model_v1"
    with pytest.raises(UsageError, match="give one cache, or only slides"):
        featcache.predict(model, [FORMATS / "v1/cache", tmp_path])
    with pytest.raises(UsageError, match="goes with slides"):
        featcache.predict(model, FORMATS / "v1/cache", slide_mpp=0.5)
    with pytest.raises(DataError, match="nowhere"):
        featcache.predict(model, tmp_path / "nowhere")


@pytest.mark.slow
def test_a_manifest_picks_slides_as_the_runs_table_did(tmp_path):
    rows = []
    for seed in range(16):
        path = write_slide(tmp_path / f"s{seed}.svs", draw_tissue(300, 300, seed=seed, fill=0.9))
        rows.append({"path": path, "patient_id": f"p{seed // 2}", "stain": ("HE", "CD3")[seed % 2], "size": seed // 2})
    manifest = tmp_path / "slides.csv"
    pd.DataFrame(rows).to_csv(manifest, index=False)
    featcache.extract(manifest, cache=tmp_path / "cache", like=FORMATS / "model_v1")
    run = featcache.fit_mil(
        tmp_path / "cache",
        table=manifest,
        where="stain=HE",
        target="size",
        head="mean",
        repeats=1,
        out=tmp_path / "run",
    )
    model = featcache.package(run.folder, out=tmp_path / "model").folder
    assert featcache.predict(model, manifest).predictions["slides"].tolist() == [1] * 8
