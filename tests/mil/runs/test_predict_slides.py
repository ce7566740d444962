"""From slides to scores in one step. The slides are synthetic."""

import numpy as np
import pandas as pd
import pytest

import featcache
from featcache.selector.model import Selector
from featcache.synthetic.slides import write_slide
from featcache.synthetic.tissue import draw_tissue
from featcache_stats.common.errors import DataError, UsageError
from tests.formats.test_model_formats import FORMATS
from tests.selector.test_fit import write_geojson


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


@pytest.mark.slow
def test_slides_need_the_regions_and_the_selector_that_chose_a_runs_patches(tmp_path):
    for seed in range(8):
        write_slide(tmp_path / f"slides/s{seed}.svs", draw_tissue(300, 300, seed=seed, fill=0.9))
        write_geojson(tmp_path / f"regions/s{seed}.geojson", [(0, 0)], [True], side=200)
    featcache.extract(tmp_path / "slides/s0.svs", cache=tmp_path / "marked", like=FORMATS / "model_v1")
    embedding = dict(featcache.Cache(tmp_path / "marked").open_set().recipe.embedding)
    Selector(embedding, tuple(np.linspace(-1, 1, 48)), 0.0).save(tmp_path / "selector")
    options = {"regions": tmp_path / "regions", "selector": tmp_path / "selector", "keep_pixels": "3"}
    featcache.extract(tmp_path / "slides", cache=tmp_path / "cache", like=FORMATS / "model_v1", **options)
    table = pd.DataFrame({"patient_id": [f"s{seed}" for seed in range(8)], "size": range(8)})
    run = featcache.fit_mil(
        tmp_path / "cache", table=table, target="size", head="mean", with_pixels=True, repeats=1, out=tmp_path / "run"
    )
    slide = tmp_path / "slides/s3.svs"
    for name in options:
        with pytest.raises(UsageError, match=name.replace("_", ".")):
            featcache.predict(run.folder, slide, **options | {name: None})
    scores = featcache.predict(run.folder, slide, **options).predictions.loc["s3"]
    assert (scores["patches"], scores["score"]) == (3, pytest.approx(run.predictions["score"]["s3"], abs=1e-4))
